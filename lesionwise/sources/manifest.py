"""TCIA's manifests: the legacy .tcia file, and spreadsheets."""

from lesionwise.errors import InputError
from lesionwise.sources.remote import CONTROLLED_ACCESS
from lesionwise.support import limits
from lesionwise.support.locations import read_input
from lesionwise.tables.reading import decode, read_table

_MARKER = "ListOfSeriesToDownload="
_UID_COLUMNS = ("SeriesInstanceUID", "Series Instance UID", "Series UID")


def read_manifest(location: str) -> list[str]:
    """The series' UIDs, each once."""
    if location.lower().endswith(".tcia"):
        uids = decode(read_input(location, "manifest", limits.TABLE_BYTES)).partition(_MARKER)[2].split()
    else:
        table = read_table(location, [*_UID_COLUMNS, "drs_uri"], any_of=True)
        if table.has("drs_uri"):
            raise InputError(f"{location} lists controlled files. {CONTROLLED_ACCESS}")
        uids = table.text(next(filter(table.has, _UID_COLUMNS))).tolist()
    if not any(uids):
        raise InputError(f"the manifest {location} lists no series")
    return list(dict.fromkeys(filter(None, uids)))
