"""The versions of everything that a result can depend on."""

from functools import cache
from importlib.metadata import version
from platform import python_version

_PACKAGES = (
    *("lesionwise", "pyradiomics-bhklab", "SimpleITK", "PyWavelets", "pydicom", "numpy", "scipy", "numba"),
    *("pandas", "scikit-learn", "scikit-survival", "gseapy", "prefect", "distributed"),
)


@cache
def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in _PACKAGES}
