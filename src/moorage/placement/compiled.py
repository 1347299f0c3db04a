"""The one place that names Numba.

A compiled function may not allocate. That lets Numba drop the reference counting which would otherwise take most of
the time of the scorer's small helpers.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: _Function) -> _Function:
    """Compile on first use, and keep the machine code on disk where there is somewhere to write."""
    try:
        return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # A read-only install with no home directory.
        return cast(_Function, numba.njit(nogil=True, **_OPTIONS)(function))


def unchecked(function: _Function) -> _Function:
    """The machine code of a function that has run, without the check of argument types that costs 5 µs a call."""
    dispatcher = cast(Any, function)
    if len(dispatcher.overloads) != 1:
        return function
    (overload,) = dispatcher.overloads.values()  # To look it up by signature would hash every type in that.
    return cast(_Function, overload.entry_point)


def inlined(function: _Function) -> _Function:
    """For compiled callers only. Leaving out the entry from Python saves much of the time to compile."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
