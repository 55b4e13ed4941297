"""When two spellings of an ID are one patient."""

from collections.abc import Sequence

from lesionwise.errors import InputError, some


def patient_key(patient_id: str) -> str:
    """IDs that differ only in letter case or stray spaces are the same patient."""
    return " ".join(patient_id.split()).casefold()


def match_ids(imaged: Sequence[str], listed: Sequence[str], table: str) -> dict[str, str]:
    """For each imaged patient that has one, their ID in another table."""
    found = same_patients(imaged, listed)
    if imaged and not found:
        raise InputError(
            f"no patient ID in {table} matches the cohort's. "
            f"The table has {some(listed, 4)}; the cohort has {some(imaged, 4)}"
        )
    return found


def same_patients(imaged: Sequence[str], listed: Sequence[str]) -> dict[str, str]:
    by_key = {patient_key(name): name for name in listed}
    found = {name: by_key[patient_key(name)] for name in imaged if patient_key(name) in by_key}
    # A spreadsheet strips leading zeros from a whole column, which shows as one side having none.
    digits = [[name for name in side if name.isdecimal()] for side in (imaged, listed)]
    stripped = [{int(name): name for name in side} for side in digits]
    one_side_bare = any(all(str(int(name)) == name for name in side) for side in digits)
    if one_side_bare and list(map(len, digits)) == list(map(len, stripped)):
        found |= {name: stripped[1][number] for number, name in stripped[0].items() if number in stripped[1]}
    return found
