"""From DICOM scans with tumour outlines to a survival model that can be trusted.

The short API is imported on first use, so that `lesionwise --help` does not wait for it.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

__version__ = version("lesionwise")

# Each name stands twice: here for the interpreter, and below for type checkers and editors.
_HOMES = {
    "aggregate": "lesionwise.api.pooling",
    "compare_methods": "lesionwise.api.pooling",
    "added_value": "lesionwise.api.questions",
    "events_needed": "lesionwise.api.questions",
    "recalibrate": "lesionwise.api.models",
    "fit": "lesionwise.api.models",
    "validate": "lesionwise.api.models",
    "load_model": "lesionwise.models.file",
    "predict": "lesionwise.api.models",
    "explain": "lesionwise.api.models",
    "plot": "lesionwise.api.figures",
    "extract": "lesionwise.api.features",
    "follow": "lesionwise.api.visits",
    "read_outcomes": "lesionwise.api.study",
    "run": "lesionwise.api.study",
}

if TYPE_CHECKING:
    from lesionwise.api.features import extract as extract
    from lesionwise.api.figures import plot as plot
    from lesionwise.api.models import explain as explain
    from lesionwise.api.models import fit as fit
    from lesionwise.api.models import predict as predict
    from lesionwise.api.models import recalibrate as recalibrate
    from lesionwise.api.models import validate as validate
    from lesionwise.api.pooling import aggregate as aggregate
    from lesionwise.api.pooling import compare_methods as compare_methods
    from lesionwise.api.questions import added_value as added_value
    from lesionwise.api.questions import events_needed as events_needed
    from lesionwise.api.study import read_outcomes as read_outcomes
    from lesionwise.api.study import run as run
    from lesionwise.api.visits import follow as follow
    from lesionwise.models.file import load_model as load_model
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lesionwise' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
