"""Which series a collection or manifest has, from NBIA's listing and IDC's index together."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta

from pydantic import TypeAdapter

from lesionwise.errors import InputError, RunError, Transient, some
from lesionwise.sources import idc, nbia
from lesionwise.sources.remote import CONTROLLED_ACCESS, RemoteSeries, slug
from lesionwise.store import Store
from lesionwise.study.sources import TciaSource
from lesionwise.support import limits
from lesionwise.support.hashing import digest
from lesionwise.support.locations import read_input
from lesionwise.tables.reading import decode, read_table

_SERIES = TypeAdapter(list[RemoteSeries])
_LISTING_LASTS = timedelta(days=30)  # after which NBIA is taken to be gone
_MARKER = "ListOfSeriesToDownload="
_UID_COLUMNS = ("SeriesInstanceUID", "Series Instance UID", "Series UID")


@dataclass(frozen=True)
class Catalogue:
    """With a `store`, NBIA's last answer stands in while it is down, so that an outage takes nobody out of a cohort."""

    source: TciaSource
    store: Store | None = None
    remember: bool = True
    notices: list[str] = field(default_factory=list)
    earlier_copies: dict[str, RemoteSeries] = field(default_factory=dict)  # IDC's, of revised series, if NBIA is down

    def collection(self) -> list[RemoteSeries]:
        """The collection's own series, and those of the third parties that were asked for."""
        source = self.source
        indexed = idc.list_collection(source, source.tcia) if source.via != "nbia" else []
        listed: list[RemoteSeries] = []
        if source.via != "idc":
            listed = self._ask_nbia(source.tcia, lambda: nbia.list_collection(source, source.tcia), indexed)
        if not (listed or indexed):
            close = difflib.get_close_matches(slug(source.tcia), idc.collections(source), n=3, cutoff=0.8)
            hint = f" Similar names in IDC: {some(close)}." if close else ""
            raise InputError(f"no public collection is named {source.tcia!r}.{hint} {CONTROLLED_ACCESS}")
        if source.via == "auto" and not (listed or self.notices):
            self._note_index_alone("NBIA lists nothing under this name")
        # IDC alone holds many masks, and NBIA alone the newest series.
        by_uid = {series.uid: series for series in indexed}
        if source.via == "auto":
            elsewhere = idc.look_up(source, [series.uid for series in listed if series.uid not in by_uid])
            by_uid |= {series.uid: series for series in elsewhere}
        best = by_uid | {series.uid: _better_copy(series, by_uid.get(series.uid)) for series in listed}
        if listed and self.notices and (revised := {uid: own for uid, own in by_uid.items() if best[uid] != own}):
            self.earlier_copies.update(revised)
            self.notices.append(
                f"TCIA has revised {len(revised):,} series since IDC copied them. Unless they were already extracted, "
                "IDC's copies were used."
            )
        return _asked_for(list(best.values()), source)

    def look_up(self, uids: list[str]) -> list[RemoteSeries]:
        source = self.source
        indexed = idc.look_up(source, uids) if source.via != "nbia" else []
        known = {series.uid for series in indexed}
        rest = [uid for uid in uids if uid not in known]
        if source.via == "idc" or not rest:
            return indexed
        return indexed + self._ask_nbia(rest, lambda: nbia.look_up(source, rest), indexed)

    def _ask_nbia(
        self, question: object, ask: Callable[[], list[RemoteSeries]], indexed: list[RemoteSeries]
    ) -> list[RemoteSeries]:
        key = digest(self.source.nbia_url, question)
        try:
            listed = ask()
        except Transient as error:
            if earlier := self._remembered(key):
                self.notices.append(f"{error}, so its listing from an earlier run was used.")
                return earlier
            if not indexed:
                lacks = f", and IDC's index does not have it. {CONTROLLED_ACCESS}" if self.source.via == "auto" else ""
                raise RunError(f"cannot list {self.source.tcia}: {error}{lacks}") from error
            self._note_index_alone(str(error))
            return []
        if self.store and self.remember:
            self.store.cache("listings", key, listed)
        return listed

    def _remembered(self, key: str) -> list[RemoteSeries] | None:
        if not self.store or self.source.via != "auto" or self.store.age_of("listings", key) > _LISTING_LASTS:
            return None
        return self.store.cached("listings", key, _SERIES)

    def _note_index_alone(self, why: str) -> None:
        self.notices.append(f"{why}, so IDC's index alone was used. It lacks series published since its release.")


def _better_copy(original: RemoteSeries, mirror: RemoteSeries | None) -> RemoteSeries:
    """IDC's, unless TCIA has revised the series since. Both list a series' size to the byte."""
    if mirror is None:
        return original
    same = mirror.files == original.files and original.size in (0, mirror.size)
    return mirror if same else replace(original, third_party=mirror.third_party)


def _asked_for(listed: list[RemoteSeries], source: TciaSource) -> list[RemoteSeries]:
    """IDC knows an analysis result by name, and NBIA only by its DOI. Either stands for the whole of it."""
    if isinstance(source.third_party, bool):
        return [series for series in listed if source.third_party or not series.third_party]
    results = {(series.third_party, series.doi) for series in listed if series.third_party}
    dois = set()
    for asked in source.third_party:
        spelling = slug(asked.split("doi.org/")[-1].removeprefix("doi:"))
        named = {doi for name, doi in results if spelling in (slug(name), slug(doi))}
        if not named:
            known = some(sorted({name for name, _ in results}), 30)
            raise InputError(f"third_party: {source.tcia} has no analysis result {asked!r}. It has: {known}")
        dois |= named
    return [series for series in listed if not series.third_party or series.doi in dois]


def read_manifest(location: str) -> list[str]:
    """The series' UIDs, each once."""
    if location.lower().endswith(".tcia"):
        uids = decode(read_input(location, "manifest", limits.TABLE_BYTES))[0].partition(_MARKER)[2].split()
    else:
        table = read_table(location, [*_UID_COLUMNS, "drs_uri"], any_of=True)
        if table.has("drs_uri"):
            raise InputError(f"{location} lists controlled files. {CONTROLLED_ACCESS}")
        uids = table.text(next(filter(table.has, _UID_COLUMNS))).tolist()
    if not any(uids):
        raise InputError(f"the manifest {location} lists no series")
    return list(dict.fromkeys(filter(None, uids)))
