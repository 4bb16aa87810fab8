"""Dropout on NumPy and DLPack arrays."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from sailfin import _core
from sailfin._arrays import Call, place_of
from sailfin._errors import Error, Status
from sailfin._graph import Dims, Engine, Layout, Program, build, cached
from sailfin._operations import add, choice

_HOST_SEED = Layout("i64", (2,), alignment=8, on_host=True)


@dataclass
class DropoutState:
    """A seed, and an offset that each dropout with this state adds 1 to."""

    seed: int
    offset: int = 0

    def save(self) -> bytes:
        """These bytes continue the sequence in any process, on any device, and from C and C++."""
        return _core.save_dropout_state(_word("seed", self.seed), _word("offset", self.offset))

    @classmethod
    def restore(cls, saved: bytes) -> Self:
        return cls(*_core.restore_dropout_state(bytes(saved)))


def add_dropout(
    graph: _core.Graph,
    x: _core.Tensor,
    source: _core.Tensor,
    p: float,
    noise_shape: Sequence[int],
    source_kind: str = "seed",
    saved_kind: str | None = None,
    y: Layout | None = None,
) -> list[_core.Tensor]:
    settings = {"p": p, "noise_shape": noise_shape if len(noise_shape) else None}
    kinds = {"source_kind": source_kind, "saved_kind": saved_kind}
    saved = ... if saved_kind else None
    return add(graph, "dropout_forward", **settings, **kinds, x=x, source=source, y=y, saved=saved)


def dropout(
    x: Any,
    p: float,
    *,
    seed: int | DropoutState | None = None,
    offset: int = 0,
    noise_shape: Sequence[int] | None = None,
    mask: Any = None,
    return_mask: bool = False,
    mask_kind: Literal["bits", "bytes"] = "bits",
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
) -> Any:
    """Zeroes elements with probability p, and scales the rest. Backward is the same call on dy."""
    if (seed is None) == (mask is None):
        raise Error(Status.BAD_ARGUMENT, "give exactly one of seed and mask")
    if offset != 0 and (mask is not None or isinstance(seed, DropoutState)):
        raise Error(Status.BAD_ARGUMENT, "offset goes only with an integer seed")
    mask_form = "mask_" + choice("mask_kind", mask_kind, ("bits", "bytes"))
    call = Call(place_of("x", x), stream)
    view = call.view("x", x)
    if seed is None:
        source = call.view("mask", mask)
    else:
        state = seed if isinstance(seed, DropoutState) else DropoutState(seed, offset)
        pair = np.array([_word("seed", state.seed), _word("offset", state.offset)], np.uint64)
        source = _core.View("seed", pair.view(np.int64), False)

    targets = [] if out is None else [(out, call.view("out", out, writable=True))]
    program = _plan(
        call.device,
        engine,
        Layout(*view.layout),
        Layout(*source.layout) if seed is None else _HOST_SEED,
        float(p),
        # No axes at all is one draw for everything, as a single axis of 1 is.
        () if noise_shape is None else tuple(map(operator.index, noise_shape)) or _one(view),
        mask_form if seed is None else "seed",
        mask_form if return_mask else None,
        Layout(*targets[0][1].layout) if targets else None,
    )
    results = call.run(program, [view, source], targets, as_numpy=isinstance(x, np.ndarray))
    if isinstance(seed, DropoutState):
        seed.offset = (seed.offset + 1) % 2**64
    return tuple(results) if return_mask else results[0]


def _one(x: _core.View) -> Dims:
    return (1,) * len(x.layout[1])


def _word(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**64:
        raise Error(Status.BAD_ARGUMENT, f"{name} is {value!r}; expected an integer in [0, 2^64)")
    return int(value)


@cached
def _plan(device: _core.Handle, engine: str, x: Layout, source: Layout, *settings: Any) -> Program:
    def define(graph: _core.Graph, x: _core.Tensor, source: _core.Tensor) -> list[_core.Tensor]:
        return add_dropout(graph, x, source, *settings)

    return build(device, define, {"x": x, "source": source}, engine)
