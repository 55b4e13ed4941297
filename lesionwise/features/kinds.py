"""Which scans' features can go into one model: not a CT's and a PET's, nor PET in two units."""

import pandas as pd


def kind_of(modality: str, units: str) -> str:
    return f"PT in {units}" if modality == "PT" and units else modality


def scan_kinds(lesions: pd.DataFrame) -> pd.Series:
    """For each lesion, such as `CT`, `PT in BQML` or `ct: CT, pet: PT in GML`. Empty where the source does not say."""
    described = lesions.reindex(columns=["images", "modality", "units"]).astype("str").fillna("")
    kinds = [images or kind_of(modality, units) for images, modality, units in described.to_numpy()]
    return pd.Series(kinds, lesions.index, "str")


def known_kinds(lesions: pd.DataFrame) -> list[str]:
    return sorted(set(scan_kinds(lesions)) - {""})
