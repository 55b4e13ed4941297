"""Which scans' features can go into one model: not a CT's and a PET's, nor PET in two units."""

import pandas as pd


def scan_kinds(lesions: pd.DataFrame) -> pd.Series:
    """For each lesion, such as `CT` or `PT in BQML`. Empty where the source does not say."""
    described = lesions.reindex(columns=["modality", "units"]).astype("str").fillna("")
    return described["modality"] + (" in " + described["units"]).where(
        (described["modality"] == "PT") & (described["units"] != ""), ""
    )


def known_kinds(lesions: pd.DataFrame) -> list[str]:
    return sorted(set(scan_kinds(lesions)) - {""})
