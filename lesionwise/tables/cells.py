"""Cells and their text, whatever the file they came from."""

import re
import unicodedata
from dataclasses import dataclass, field

import pandas as pd

from lesionwise.errors import InputError
from lesionwise.support import limits

MISSING = (
    *("", "na", "n/a", "nan", "null", "#n/a", "<na>"),
    *(".", "#null!", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz_")),  # SAS, Stata and SPSS
    *("[not available]", "[not applicable]", "[not evaluated]", "[unknown]", "[discrepancy]", "--", "'--"),  # TCGA
)
# What a spreadsheet would run as a formula. Apostrophes before it count, so that adding one can be undone.
FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_OTHER_DIGITS = re.compile(r"[^\D0-9]|[\uff05\uff0b-\uff0f\uff1a]")  # and full-width % + , - . / :
_UNSEEN = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b"  # and the zero-width space


@dataclass(frozen=True)
class Grid:
    """What a file holds."""

    header: list[str]
    cells: pd.DataFrame  # the index is the row number that a spreadsheet shows
    delimiter: str = ""  # empty where numbers are typed
    guarded: bool = True  # whether an apostrophe may have been put before text that looks like a formula
    labels: dict[int, dict[str, str]] = field(default_factory=dict)  # by column: for each code, what the cells say
    guessed_encoding: str = ""  # unless it is ASCII or Unicode, which leave no doubt


def check_cells(count: int) -> None:
    if count > limits.TABLE_CELLS:
        raise InputError(f"its {count:,} cells are past the limit of {limits.TABLE_CELLS:,}")


def fold(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def as_text(column: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(column):  # an ID column with a gap in it is stored as floats
        return column.astype("str").str.removesuffix(".0").fillna("")
    return column.astype("str").fillna("").str.strip(_UNSEEN)


def unguarded(text: pd.Series) -> pd.Series:
    """Without the marks that keep a spreadsheet from taking text for a number or a formula."""
    if not text.str.startswith(("=", "'")).any():
        return text
    text = text.str.replace(r'^="(.*)"$', r"\1", regex=True)
    return text.str.replace(f"^'({FORMULA})", r"\1", regex=True).str.strip()


def plain_digits(text: pd.Series) -> pd.Series:
    """Full-width digits, and those of other scripts, as 0 to 9."""
    foreign = ~text.str.isascii()
    if not foreign.any():
        return text
    return text.mask(foreign, text[foreign].map(lambda cell: _OTHER_DIGITS.sub(_plain, cell)))


def _plain(match: re.Match[str]) -> str:
    return str(int(match[0])) if match[0].isdecimal() else unicodedata.normalize("NFKC", match[0])


def without_zero_decimals(text: pd.Series) -> pd.Series:
    """1.0 and 1e+00 as 1, and SPSS's ,00 as 0. Three zeros stay, since 1.000 may be a thousand."""
    text = text.str.replace(r"^(\d)(?:[.,]0+)?[eE]\+00$", r"\1", regex=True)
    text = text.str.replace(r"^-?0?[.,]0+$", "0", regex=True)
    return text.str.replace(r"^(-?\d+)[.,](?:00?|0{4,})$", r"\1", regex=True)
