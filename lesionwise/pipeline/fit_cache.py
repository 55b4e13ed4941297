"""Model fitting fanned out on the executor, with each fold's result cached as it arrives."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from lesionwise.errors import RunError
from lesionwise.store import Store
from lesionwise.support.executor import Executor, Item, Result, WorkerLost
from lesionwise.support.hashing import digest
from lesionwise.support.progress import Monitor
from lesionwise.support.versions import versions

_DAY = 86_400  # the time limit is for stuck lesions; a fold of forests is merely slow
_DESCRIPTIONS = {
    "score_fold": "Fitting folds",
    "freeze_all": "Fitting final models",
    "run_trial": "Published protocol",
}


class CachedFits(Executor):
    """Sends `map_shared` to another executor."""

    def __init__(self, store: Store, executor: Executor, monitor: Monitor) -> None:
        self._store, self._executor, self._monitor = store, executor, monitor

    def map_shared(self, function: Callable[[Any, Item], Result], shared: Any, items: Sequence[Item]) -> list[Result]:
        shape: TypeAdapter[Result] = TypeAdapter(get_type_hints(function)["return"])
        common = digest(_code_digest(), function.__name__, shared.fingerprint)
        keys = [digest(common, job) for job in items]
        results = {key: cached for key in keys if (cached := self._store.cached("fits", key, shape)) is not None}
        pending = {key: job for key, job in zip(keys, items, strict=True) if key not in results}
        data = self._executor.share(shared) if pending else None
        running = {key: self._executor.submit(function, data, job, extra_seconds=_DAY) for key, job in pending.items()}
        for key in self._monitor.track(running, _DESCRIPTIONS.get(function.__name__, "Fitting models"), len(running)):
            try:
                results[key] = running[key]()
            except WorkerLost as error:
                raise RunError("fitting a model crashed its worker each time, perhaps for lack of memory") from error
            self._store.cache("fits", key, results[key])
        return [results[key] for key in keys]


@cache
def _code_digest() -> str:
    """Fits are cheap beside extraction, so any change to the code that makes them starts afresh."""
    root = Path(__file__).parents[1]
    sources = [
        path
        for package in ("analyses", "evaluation", "models", "pooling", "stats")
        for path in sorted((root / package).rglob("*.py"))
    ]
    return digest(versions(), *(path.read_bytes() for path in [*sources, root / "support" / "hashing.py"]))
