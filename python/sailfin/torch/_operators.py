"""The rules for ATen's operators. enable() takes each `plan`, and the compiler each `add`."""

from sailfin.torch import _batch_norm, _convolution, _indexed, _pooling_operators

RULES = [*_convolution.RULES, *_batch_norm.RULES, *_pooling_operators.RULES, *_indexed.RULES]
