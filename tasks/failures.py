"""Failing a flow without leaving Prefect a pickle, a path or an unmatched ROI name, which can identify a patient."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from prefect import get_run_logger
from prefect.states import Failed

from lesionwise.errors import InputError, RunError
from lesionwise.sources.patient import NoRoiMatches

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A path may hold spaces and commas, so it is taken to run to the next colon and space.
_LOCATION = re.compile(r"""(?<![^\s('"])(/(?!\s)|[A-Za-z]:[\\/]|\\\\|(?!https?:)\w+://).*?(?=: |$)""", re.DOTALL)
# Not an attribute of the error, which Prefect may pickle.
_ORIGINALS: WeakKeyDictionary[Exception, Exception] = WeakKeyDictionary()


def failing_by_state(body: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Prefect pickles to disk any error that a flow raises, whatever `persist_result` says, but not one it returns.

    Whoever calls the flow still has the error raised.
    """

    @wraps(body)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        try:
            return body(*arguments, **options)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            get_run_logger().error(message, exc_info=not isinstance(error, InputError | RunError))
            return Failed(data=error, message=message)

    return call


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
