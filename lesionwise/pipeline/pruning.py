"""Deleting old runs, and the cache entries that only they used."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from lesionwise.errors import InputError, counted
from lesionwise.store import Store, started

_WRITING = timedelta(days=1)  # an unfinished run younger than this may still be publishing


@dataclass(frozen=True)
class Pruned:
    runs: list[str]
    cache_entries: list[str]

    def __str__(self) -> str:
        return f"{counted(len(self.runs), 'run')} and {counted(len(self.cache_entries), 'cache file')}"


def prune(store: Store, keep: int, *, dry_run: bool = False) -> Pruned:
    """Keep `keep` published runs, the latest among them, with all that they used and all cached since."""
    latest, runs = store.latest_run(), store.runs()
    if latest not in runs:
        raise InputError(f"{store.url} has no latest run, so nothing was deleted")
    published = [run for run in runs if run != latest and store.is_published(run)]
    kept = [latest, *published[::-1][: keep - 1]]
    old_runs = [run for run in runs if run not in kept and (run in published or _is_abandoned(run))]
    unused = _unused_entries(store, kept)
    if not dry_run:
        for run in old_runs:
            store.delete_run(run)
        for entry in unused:
            store.delete(entry)
    return Pruned(old_runs, unused)


def _is_abandoned(run: str) -> bool:
    return datetime.now(UTC) - started(run) > _WRITING


def _unused_entries(store: Store, kept: list[str]) -> list[str]:
    """Entries newer than the latest run belong to one that is under way, or that will be resumed."""
    used = [store.entries_used_by(run) for run in kept]
    if not used[0]:  # version 0.1.0 kept no list, so any entry may be needed
        return []
    unlisted = set(store.cache_entries()).difference(*used)
    published = store.modified("latest.json")
    return sorted(entry for entry in unlisted if store.modified(entry) < published)
