"""Random calls on descriptors, valid and not, end as in NVIDIA's library. Those need no GPU."""

import ctypes
from ctypes import c_double, c_int, c_size_t
from random import Random

import pytest

from dropin_support import Library, dropin, nvidias_path

KINDS = {"T": "Tensor", "F": "Filter", "C": "Convolution", "P": "Pooling", "A": "Activation"}
# Those letters are descriptors. Then: a `t`ype, a `m`ode, a `b`it, an `e`xtent, a `s`mall
# number, a `r`ank, a `d`ouble; a list of the like in brackets; and outputs, `>` for an int, `]` for
# a list, `z` for a size and `o` for a double.
CALLS = {
    "SetTensor4dDescriptor": "T m t e e e e",
    "SetTensor4dDescriptorEx": "T t e e e e e e e e",
    "SetTensorNdDescriptor": "T t r [e [e",
    "SetTensorNdDescriptorEx": "T m t R [e",
    "GetTensor4dDescriptor": "T > > > > > > > > >",
    "GetTensorNdDescriptor": "T r > > ] ]",
    "GetTensorSizeInBytes": "T z",
    "DropoutGetReserveSpaceSize": "T z",
    "DeriveBNTensorDescriptor": "T T m",
    "SetFilter4dDescriptor": "F t m e e s s",
    "SetFilterNdDescriptor": "F t m r [s",
    "GetFilter4dDescriptor": "F > > > > > >",
    "GetFilterNdDescriptor": "F r > > > ]",
    "GetFilterSizeInBytes": "F z",
    "SetConvolution2dDescriptor": "C s s s s s s b t",
    "SetConvolutionNdDescriptor": "C r [s [s [s b t",
    "GetConvolution2dDescriptor": "C > > > > > > > >",
    "GetConvolutionNdDescriptor": "C r > ] ] ] > >",
    "SetConvolutionGroupCount": "C s",
    "GetConvolutionGroupCount": "C >",
    "SetConvolutionMathType": "C m",
    "GetConvolutionMathType": "C >",
    "GetConvolution2dForwardOutputDim": "C T F > > > >",
    "SetPooling2dDescriptor": "P m b s s s s s s",
    "SetPoolingNdDescriptor": "P m b r [s [s [s",
    "GetPooling2dDescriptor": "P > > > > > > > >",
    "GetPoolingNdDescriptor": "P r > > > ] ] ]",
    "GetPooling2dForwardOutputDim": "P T > > > >",
    "GetPoolingNdForwardOutputDim": "P T r ]",
    "SetActivationDescriptor": "A r b d",
    "GetActivationDescriptor": "A > > o",
    "SetActivationDescriptorSwishBeta": "A d",
    "GetActivationDescriptorSwishBeta": "A o",
    "GetProperty": "m >",
}
VALID = {
    "t": [0, 1, 2, 9],
    "m": [0, 1],
    "b": [0, 1],
    "e": [1, 2, 3, 4, 8],
    "s": [1, 2, 3],
    "r": [2, 4, 4, 5],
}
ODD = {
    "t": [-1, 3, 4, 6, 99],
    "m": [-1, 3, 4],
    "b": [-1, 2],
    "e": [-1, 0],
    "s": [-1, 0],
    "r": [-1, 0, 1, 3, 7, 9],
}
# NVIDIA's strides for two axes in NHWC come from uninitialised memory.
VALID["R"], ODD["R"] = [3, 4, 5], ODD["r"]
OUTPUTS = {">": c_int * 1, "]": c_int * 9, "z": c_size_t * 1, "o": c_double * 1}


def trace(cudnn, seed):
    random = Random(seed)
    descriptors = {letter: cudnn.create(kind) for letter, kind in KINDS.items()}
    # NVIDIA's leaves it uninitialised.
    cudnn.SetActivationDescriptor(descriptors["A"], 0, 0, 0.0)

    def renew(letter):
        """NVIDIA's keeps part of what it refuses, and what lay beyond fewer axes."""
        if letter != "A":
            getattr(cudnn, f"Destroy{KINDS[letter]}Descriptor")(descriptors[letter])
            descriptors[letter] = cudnn.create(KINDS[letter])

    def argument(word, is_odd):
        if word in KINDS:
            return None if is_odd else descriptors[word]
        if word in OUTPUTS:
            return OUTPUTS[word]()
        if word[0] == "[":
            return [argument(word[1], is_odd and i == 0) for i in range(9)]
        return random.random() if word == "d" else random.choice((ODD if is_odd else VALID)[word])

    for name in random.choices(list(CALLS), k=300):
        words = CALLS[name].split()
        reshapes = name.startswith("Set") and "dDescriptor" in name
        if reshapes:
            renew(words[0])
        # With two faults, the status would depend on the order of the checks.
        odd = random.randrange(4 * len(words))
        if (name, odd) == ("DeriveBNTensorDescriptor", 1):
            continue  # NVIDIA's crashes.
        arguments = [argument(word, i == odd) for i, word in enumerate(words)]
        status = cudnn.status(name, *arguments)
        if status != 0 and (reshapes or name.startswith("Derive")):
            renew(words[0])
        outputs = [list(each) for each in arguments if isinstance(each, ctypes.Array)]
        inputs = [each for each in arguments if isinstance(each, int | list | None)]
        yield name, inputs, status, outputs if status == 0 else None


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_statuses_and_values_are_nvidias(first):
    ours, theirs = dropin("libcudnn.so.9"), Library(nvidias_path(), "cudnn")
    statuses = set()
    for seed in range(first, first + 25):
        for found, expected in zip(trace(ours, seed), trace(theirs, seed), strict=True):
            assert found == expected, seed
            statuses.add(expected[2])
    assert statuses == {0, 2000, 3000}
