"""The calls of enable() that are in force. They may end in any order, and in any thread."""

import weakref
from collections.abc import Callable
from threading import get_ident
from typing import NamedTuple


class _Scope(NamedTuple):
    thread: int
    strict: bool


# The oldest first. sailfin is enabled while there is one.
scopes: dict["weakref.ref[Enabled]", _Scope] = {}
# The keys of the strict ones, which a front in C++ can count without the GIL.
strict_scopes: dict["weakref.ref[Enabled]", None] = {}
# Each is called after any scope has opened or closed.
observers: list[Callable[[], None]] = []


def close(*keys: "weakref.ref[Enabled]") -> None:
    for key in keys:
        scopes.pop(key, None)
        strict_scopes.pop(key, None)
    for observer in observers:
        observer()


class Enabled:
    """What enable() returns. Leaving a `with` on it undoes that call, and no other."""

    def __init__(self, *, strict: bool) -> None:
        earlier = scopes.copy()
        if strict:
            strict_scopes[weakref.ref(self)] = None
        scopes[weakref.ref(self)] = _Scope(get_ident(), strict)
        # Nothing but disable() can end these, so the last one stands for all.
        lasting = [
            key for key, each in earlier.items() if key() is None and each.thread == get_ident()
        ]
        close(*lasting[:-1])

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        close(weakref.ref(self))


def is_strict() -> bool:
    """As this thread's latest call asked, or if it has made none, any thread's."""
    every = list(scopes.copy().values())
    own = [each for each in every if each.thread == get_ident()]
    return bool(every) and (own or every)[-1].strict
