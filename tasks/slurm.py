"""What SLURM tells a job about itself. A site need not confine a job to its share, so the system may show more."""

import math
import os


def is_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def allocated_cpus() -> float:
    """On this node. Infinite outside a job."""
    return _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE") or math.inf


def allocated_bytes() -> float:
    """On this node. Infinite outside a job, and with `--mem=0`, which asks for all there is."""
    mebibytes = _number("SLURM_MEM_PER_NODE") or _number("SLURM_MEM_PER_CPU") * _number("SLURM_CPUS_ON_NODE")
    return mebibytes * 2**20 or math.inf


def _number(variable: str) -> int:
    return int(os.environ.get(variable) or 0)
