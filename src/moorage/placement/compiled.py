"""The one place that names Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile on first use, and keep the machine code on disk where there is somewhere to write.

    A compiled function may not allocate. That lets Numba drop the reference counting which would otherwise take
    most of the time of the scorer's small helpers.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "forceinline": True}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # A read-only install with no home directory.
        return cast(_Function, numba.njit(**options)(function))
