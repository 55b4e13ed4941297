"""From DICOM scans with tumour outlines to a survival model that can be trusted.

The short API is imported on first use, so that `lesionwise --help` does not wait for it.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

__version__ = version("lesionwise")

# Each name stands twice: here for the interpreter, and below for type checkers and editors.
_HOMES = {
    "aggregate": "lesionwise.aggregation.frames",
    "compare_methods": "lesionwise.aggregation.frames",
    "added_value": "lesionwise.aggregation.main_model",
    "fit": "lesionwise.aggregation.main_model",
    "validate": "lesionwise.aggregation.main_model",
    "load_model": "lesionwise.survival.model",
    "predict": "lesionwise.prediction",
    "extract": "lesionwise.pipeline.features_api",
    "read_outcomes": "lesionwise.pipeline.outcomes_api",
    "run": "lesionwise.pipeline.api",
}

if TYPE_CHECKING:
    from lesionwise.aggregation.frames import aggregate as aggregate
    from lesionwise.aggregation.frames import compare_methods as compare_methods
    from lesionwise.aggregation.main_model import added_value as added_value
    from lesionwise.aggregation.main_model import fit as fit
    from lesionwise.aggregation.main_model import validate as validate
    from lesionwise.pipeline.api import run as run
    from lesionwise.pipeline.features_api import extract as extract
    from lesionwise.pipeline.outcomes_api import read_outcomes as read_outcomes
    from lesionwise.prediction import predict as predict
    from lesionwise.survival.model import load_model as load_model
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lesionwise' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
