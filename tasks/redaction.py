"""Keeping paths and unmatched ROI names, which can identify a patient, out of the errors that Prefect stores."""

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from lesionwise.errors import InputError, RunError
from lesionwise.sources.patient import NoRoiMatches

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A path may hold spaces and commas, so it is taken to run to the next colon and space.
_LOCATION = re.compile(r"""(?<![^\s('"])(/(?!\s)|[A-Za-z]:[\\/]|\\\\|(?!https?:)\w+://).*?(?=: |$)""", re.DOTALL)
# Not an attribute of the error, which Prefect may pickle.
_ORIGINALS: WeakKeyDictionary[Exception, Exception] = WeakKeyDictionary()


def redacting(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For the body of a task or flow. `unredacted` gives back the error as it was raised, for the terminal."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except (InputError, RunError) as error:
            original = unredacted(error)
        raise _redacted(original)  # out here, so that the original is not its context

    return call


def unredacted(error: Exception) -> Exception:
    return _ORIGINALS.get(error, error)


def _redacted(original: Exception) -> Exception:
    """Apart from `redacting`, since `serve` pickles a flow's body together with the globals that it names."""
    message = original.without_names if isinstance(original, NoRoiMatches) else str(original)
    kind = InputError if isinstance(original, InputError) else RunError
    redacted = kind(_LOCATION.sub("[a path; the terminal has it]", message))
    _ORIGINALS[redacted] = original
    return redacted
