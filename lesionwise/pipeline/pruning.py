"""Deleting each study's old runs, and the cache entries that only they used."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from lesionwise.errors import InputError, counted
from lesionwise.pipeline.history import PastRun, published_runs
from lesionwise.store import CHECKSUMS, Store, checksum, started
from lesionwise.study import Study

_WRITING = timedelta(days=1)  # an unfinished run younger than this may still be publishing
_RESUMABLE = timedelta(days=30)  # a cache entry that no run lists may be that of a run which was stopped
# What versions before 0.3.0 wrote. They kept no checksums.
_UNLISTED = re.compile(
    r"provenance\.json|report\.html|lesions\.parquet|models/.+\.json|figures/.+\.(svg|png)|(aggregation|calibration"
    r"|cluster_tests|clusters|decision_curve|exclusions|feature_(screen|shift)|gene_sets|hazard_ratios|holdout"
    r"|lesion_influence|lesions|missing_data|model_(accuracy|calibration|subgroups)|out_of_fold|patients|perturbation"
    r"|published_protocol|risks|roc|scanner_effects|scanners|selected_features|stability|validation|verdicts"
    r"|signature(_accuracy|_decision_curve|_hazard_ratios|_roc|_subgroups)?|volume_(correlation|filter))\.csv"
)


@dataclass(frozen=True)
class Pruned:
    runs: list[str]
    cache_entries: list[str]

    def __str__(self) -> str:
        return f"{counted(len(self.runs), 'run')} and {counted(len(self.cache_entries), 'cache file')}"


def prune(store: Store, keep: int, *, only: Study | None = None, dry_run: bool = False) -> Pruned:
    """Keep the newest `keep` runs of each study, and the run that latest.json names."""
    runs = store.runs()  # before the pointer, so that a run which is published meanwhile is never taken for old
    if not (latest := store.latest_run()):
        raise InputError(f"{store.url} has no latest run, so nothing was deleted")
    published = list(published_runs(store, runs))
    old = [run.name for run in _replaced(published, keep) if not only or run.is_of(only)]
    old += [run for run in runs if _is_abandoned(store, run)]
    files = {run: own for run in sorted(old) if run != latest and (own := _written_by_us(store, run))}
    unused = _unused_entries(store, list(files), [run.name for run in published])
    if not dry_run:
        for run, own in files.items():
            _delete_run(store, run, own)
        for entry in unused:
            store.delete(entry)
    return Pruned(list(files), unused)


def _replaced(newest_first: list[PastRun], keep: int) -> list[PastRun]:
    kept: list[PastRun] = []
    old: list[PastRun] = []
    for run in newest_first:
        (old if sum(newer.replaces(run) for newer in kept) >= keep else kept).append(run)
    return old


def _is_abandoned(store: Store, run: str) -> bool:
    return datetime.now(UTC) - started(run) > _WRITING and store.read(f"runs/{run}/provenance.json") is None


def _written_by_us(store: Store, run: str) -> list[str]:
    """The run's files, less any that a user added or changed. The provenance is first."""
    folder = f"runs/{run}"
    names = sorted((path.removeprefix(f"{folder}/") for path in store.files_in(folder)), key="provenance.json".__ne__)
    if CHECKSUMS in names:
        sums = store.read_json(f"{folder}/{CHECKSUMS}")
        return [
            name for name in names if name in sums and sums[name] == checksum(store.read(f"{folder}/{name}") or b"")
        ]
    ended = store.modified(f"{folder}/provenance.json") if "provenance.json" in names else started(run) + _WRITING
    return [name for name in names if _UNLISTED.fullmatch(name) and store.modified(f"{folder}/{name}") <= ended]


def _delete_run(store: Store, run: str, files: list[str]) -> None:
    """The provenance goes first, so that what a stop leaves is not taken for a whole run."""
    folder = f"runs/{run}"
    for name in files:
        store.delete(f"{folder}/{name}")
    if set(store.files_in(folder)) <= {f"{folder}/{CHECKSUMS}"}:
        store.delete(f"{folder}/{CHECKSUMS}")
    else:
        store.write(f"{folder}/{CHECKSUMS}", b"{}")  # so that none of what is left is ever taken for ours
    store.delete_empty_folders(folder)


def _unused_entries(store: Store, old: list[str], published: list[str]) -> list[str]:
    needed = {run: store.entries_used_by(run) for run in store.runs() if run not in old}
    # Version 0.1.0 kept no list, so any entry may be needed.
    if any(not entries for run, entries in needed.items() if run in published):
        return []
    freed = set[str]().union(*map(store.entries_used_by, old))
    others = set(store.cache_entries()).difference(*needed.values())
    return sorted(name for name in others if name in freed or datetime.now(UTC) - store.modified(name) > _RESUMABLE)
