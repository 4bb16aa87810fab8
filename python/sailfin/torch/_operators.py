"""The rules for ATen's operators. enable() takes each `plan`, and the compiler each `add`."""

from sailfin.torch import (
    _batch_norm,
    _convolution,
    _indexed,
    _norm_operators,
    _pooling_operators,
    _resampling_operators,
)

RULES = [
    *_convolution.RULES,
    *_batch_norm.RULES,
    *_pooling_operators.RULES,
    *_indexed.RULES,
    *_norm_operators.GROUP_RULES,
    *_norm_operators.INSTANCE_RULES,
    *_norm_operators.LAYER_RULES,
    *_norm_operators.RMS_RULES,
    *_resampling_operators.RESIZE_RULES,
    *_resampling_operators.PAD_RULES,
]
