"""One cell's text, whatever the file it came from."""

import re
import unicodedata

import pandas as pd

MISSING = (
    *("", "na", "n/a", "nan", "null", "#n/a", "<na>"),
    *(".", "#null!"),  # SAS, Stata and SPSS
    *("[not available]", "[not applicable]", "--", "'--"),  # TCGA and the GDC
)
# What a spreadsheet would run as a formula. Apostrophes before it count, so that adding one can be undone.
FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_OTHER_DIGITS = re.compile(r"[^\D0-9]|[\uff05\uff0b-\uff0f\uff1a]")  # and full-width % + , - . / :


def fold(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def as_text(column: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(column):  # an ID column with a gap in it is stored as floats
        return column.astype("str").str.removesuffix(".0").fillna("")
    return column.astype("str").fillna("").str.strip()


def plain_digits(text: pd.Series) -> pd.Series:
    """Full-width digits, and those of other scripts, as 0 to 9."""
    foreign = ~text.str.isascii()
    if not foreign.any():
        return text
    return text.mask(foreign, text[foreign].map(lambda cell: _OTHER_DIGITS.sub(_plain, cell)))


def _plain(match: re.Match[str]) -> str:
    return str(int(match[0])) if match[0].isdecimal() else unicodedata.normalize("NFKC", match[0])


def without_zero_decimals(text: pd.Series) -> pd.Series:
    """1.0 as 1, and SPSS's ,00 as 0. Three zeros stay, since 1.000 may be a thousand."""
    text = text.str.replace(r"^-?0?[.,]0+$", "0", regex=True)
    return text.str.replace(r"^(-?\d+)[.,](?:00?|0{4,})$", r"\1", regex=True)
