"""Compiling with numba, once for each install."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Cached in NUMBA_CACHE_DIR, else beside the source, else in the user's cache folder."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # none of them is writable
        return cast(Function, numba.njit(**options)(function))
