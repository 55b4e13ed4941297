"""Imported first by the process that local workers are copies of, so that they need not each do this."""

from lesionwise.support.executor import collect_garbage_seldom

collect_garbage_seldom()

from lesionwise.support.numerics import compiled  # noqa: E402


@compiled
def _start_numba() -> None:
    """Its first call takes a third of a second."""


_start_numba()
