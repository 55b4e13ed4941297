"""How fast lesionwise is, beside its peers. Linux only."""

import os

# For this process and all that it starts. Set before numpy loads.
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
os.environ.update(dict.fromkeys(_THREADS, "1"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode
os.environ["PICTOLOGICS_DISABLE_WARMUP"] = "1"  # its quickest start: it then loads only the kernels that it uses
