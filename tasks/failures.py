"""Failing a flow without leaving a pickle behind."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from prefect import get_run_logger
from prefect.states import Failed

from lesionwise.errors import InputError, RunError

Arguments = ParamSpec("Arguments")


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
