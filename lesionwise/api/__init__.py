"""The short API: docstrings, and arguments turned into what a study has. No rule lives here."""

import warnings
from dataclasses import asdict

import pandas as pd

from lesionwise.errors import Exclusion, counted, in_words


def warn_of(exclusions: list[Exclusion], stacklevel: int = 3) -> None:
    if exclusions:
        warnings.warn(f"{counted(len(exclusions), 'exclusion')}: {in_words(exclusions)}", stacklevel=stacklevel)


def with_exclusions(table: pd.DataFrame, exclusions: list[Exclusion]) -> pd.DataFrame:
    table.attrs["exclusions"] = [asdict(exclusion) for exclusion in exclusions]
    return table
