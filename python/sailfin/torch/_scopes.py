"""The calls of enable() that are in force. They may end in any order, and in any thread."""

import weakref
from threading import get_ident
from typing import NamedTuple


class _Scope(NamedTuple):
    thread: int
    strict: bool


# The oldest first. sailfin is enabled while there is one.
scopes: dict["weakref.ref[Enabled]", _Scope] = {}


class Enabled:
    """What enable() returns. Leaving a `with` on it undoes that call, and no other."""

    def __init__(self, *, strict: bool) -> None:
        earlier = scopes.copy()
        scopes[weakref.ref(self)] = _Scope(get_ident(), strict)
        # Nothing but disable() can end these, so the last one stands for all.
        lasting = [
            key for key, each in earlier.items() if key() is None and each.thread == get_ident()
        ]
        for key in lasting[:-1]:
            scopes.pop(key, None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        scopes.pop(weakref.ref(self), None)


def is_strict() -> bool:
    """As this thread's latest call asked, or if it has made none, any thread's."""
    every = list(scopes.copy().values())
    own = [each for each in every if each.thread == get_ident()]
    return bool(every) and (own or every)[-1].strict
