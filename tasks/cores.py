"""How much of this machine to use before there is a cluster. It imports neither Prefect nor Dask's scheduler."""

from dask.system import CPU_COUNT  # heeds a container's quota

_MOST_READERS = 8


def header_readers(workers: int | None = None, scheduler: str | None = None) -> int:
    """With a cluster elsewhere, this machine may be a login node that others share."""
    return min(workers or (1 if scheduler else CPU_COUNT), _MOST_READERS)
