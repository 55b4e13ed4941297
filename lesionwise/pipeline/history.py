"""The published runs in an output location, which several studies may share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from lesionwise.store import Store
from lesionwise.study import Study
from lesionwise.support.hashing import digest

Provenance = dict[str, Any]
_HASHES = TypeAdapter(dict[str, str])
_NEEDED = {"study", "versions", "input_hashes", "to_retry", "patients", "exclusions_hash"}


@dataclass(frozen=True)
class PastRun:
    name: str
    provenance: Provenance

    @property
    def study_name(self) -> str:
        return str(self.provenance["study"]["name"])

    @property
    def study_key(self) -> str | None:
        """None before version 0.3.0, whose runs are known by their study's name alone."""
        return self.provenance.get("study_key")

    def is_of(self, study: Study) -> bool:
        return self.study_key == study.key if self.study_key else self.study_name == study.name

    def replaces(self, older: "PastRun") -> bool:
        if older.study_key:
            return self.study_key == older.study_key
        has_same_input = self.provenance["patients"] == older.provenance["patients"]
        return self.study_name == older.study_name and (self.study_name != "extract" or has_same_input)


def published_runs(store: Store, names: list[str]) -> Iterator[PastRun]:
    """Newest first. A run's provenance is the last of its files to be written."""
    for name in reversed(names):
        provenance = store.read_json(f"runs/{name}/provenance.json")
        if provenance.keys() >= _NEEDED:
            yield PastRun(name, provenance)


def previous_run(store: Store, study: Study) -> PastRun | None:
    """The study's newest. If it has none, the newest of the same name, in case its file was only moved."""
    namesake = None
    for run in published_runs(store, store.runs()):
        if run.is_of(study):
            return _as_last_confirmed(store, run)
        namesake = namesake or (run if run.study_name == study.name else None)
    return namesake and _as_last_confirmed(store, namesake)


def confirm(store: Store, run: PastRun, input_hashes: dict[str, str]) -> None:
    """Note that these inputs, such as files that were only touched, give the same results as the run's."""
    store.cache("confirmed", digest(run.name), input_hashes)
    store.keep_cache_for(run.name)


def _as_last_confirmed(store: Store, run: PastRun) -> PastRun:
    hashes = store.cached("confirmed", digest(run.name), _HASHES)
    return replace(run, provenance=run.provenance | {"input_hashes": hashes}) if hashes else run
