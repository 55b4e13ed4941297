"""Compiling with numba once for each install, and keeping linear algebra to one thread."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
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


def one_thread() -> AbstractContextManager[Any]:
    """On small matrices more threads only wait for each other, and their number would change the last digits."""
    return _controller().limit(limits=1)  # type: ignore[no-any-return]


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
