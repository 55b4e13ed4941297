"""When two spellings of an ID are one patient."""

from collections.abc import Sequence
from dataclasses import dataclass

from lesionwise.errors import InputError, some
from lesionwise.support.grouping import group


def patient_key(patient_id: str) -> str:
    """IDs that differ only in letter case or stray spaces are the same patient."""
    return " ".join(patient_id.split()).casefold()


@dataclass(frozen=True)
class IdMap:
    """A user's table of IDs that are one patient."""

    pairs: dict[str, str]  # from the first column, by `patient_key`, to the second
    sha256: str = ""

    def rename(self, patient_id: str) -> str:
        return self.pairs.get(patient_key(patient_id), patient_id)

    def match(self, cohort: Sequence[str], listed: Sequence[str], table: str) -> dict[str, str]:
        """For each of the cohort's patients who has one, their ID in a table. The map may run either way."""
        ours, theirs = (group(ids, lambda name: patient_key(self.rename(name))) for ids in (cohort, listed))
        if self.pairs and (merged := [names for side in (ours, theirs) for names in side.values() if len(names) > 1]):
            raise InputError(f"`id_map` makes one patient of {some(merged[0])}, who are listed as several")
        pairs = same_patients(list(ours), list(theirs))
        if cohort and not pairs:
            raise InputError(
                f"no patient ID in {table} matches the cohort's. "
                f"The table has {some(listed, 4)}; the cohort has {some(cohort, 4)}. "
                "The cohort's `id_map` can pair them"
            )
        return {name: theirs[other][0] for key, other in pairs.items() for name in ours[key]}


NO_MAP = IdMap({})


def read_id_map(location: str | None) -> IdMap:
    """The first row counts as a pair too, so that a header may be there or not."""
    if not location:
        return NO_MAP
    from lesionwise.tables.cells import as_text, unguarded
    from lesionwise.tables.reading import read_table  # pandas is slow to import

    table = read_table(location, [])
    columns = [[title, *unguarded(as_text(table.cells[at]))] for at, title in enumerate(table.header)]
    if len(columns := list(filter(any, columns))) != 2:
        raise InputError(f"the ID map {location} must have two columns, and has {len(columns)}")
    pairs: dict[str, str] = {}
    for old, new in zip(*columns, strict=True):
        if old and new and patient_key(pairs.setdefault(patient_key(old), new)) != patient_key(new):
            raise InputError(f"the ID map {location} pairs {old!r} with both {pairs[patient_key(old)]!r} and {new!r}")
    return IdMap(pairs, table.sha256)


def same_patients(imaged: Sequence[str], listed: Sequence[str]) -> dict[str, str]:
    by_key = {patient_key(name): name for name in listed}
    listed_as = {name: by_key[patient_key(name)] for name in imaged if patient_key(name) in by_key}
    # A spreadsheet strips leading zeros from a whole column, which shows as one side having none.
    digits = [[name for name in side if name.isdecimal()] for side in (imaged, listed)]
    stripped = [{int(name): name for name in side} for side in digits]
    one_side_bare = any(all(str(int(name)) == name for name in side) for side in digits)
    if one_side_bare and list(map(len, digits)) == list(map(len, stripped)):
        listed_as |= {name: stripped[1][number] for number, name in stripped[0].items() if number in stripped[1]}
    return listed_as
