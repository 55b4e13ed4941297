"""`lesionwise.follow`: lesions over time, on DataFrames."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from lesionwise.api import warn_of
from lesionwise.api.arguments import GivenVisits, lesions_of
from lesionwise.cohort.admission import checked
from lesionwise.cohort.corrections import read_corrections
from lesionwise.cohort.visits import link_table, of_every_visit, response_table
from lesionwise.errors import InputError
from lesionwise.study import parse_rules
from lesionwise.tables.reading import Table


class Followed(NamedTuple):
    links: pd.DataFrame
    response: pd.DataFrame
    lesions: pd.DataFrame


def follow(
    lesions: pd.DataFrame,
    *,
    visits: GivenVisits | None = None,
    links: pd.DataFrame | None = None,
    features: str | None = None,
    volume: str | None = None,
) -> Followed:
    """Say what became of each lesion, and grade each patient's response. It takes no outcome.

    Parameters
    ----------
    lesions
        One row a lesion at a visit. In a table that is not from `extract`, one name is one lesion, and the column
        `axial_diameter_mm` may give its longest diameter.
    visits, features, volume
        As for `aggregate`.
    links
        Rows of an earlier result's `links` that you have corrected. They override the others.

    Returns
    -------
    Followed
        `links` and `response` have the rows of links.csv and response.csv. `lesions` carries any corrected links
        to the other calls.

    Raises
    ------
    InputError
        If a column or setting is wrong, or a corrected link names no lesion.

    Examples
    --------
    >>> lesionwise.follow(lesions).response[["patient_id", "visit", "response", "mixed"]]
    """
    found, visits = lesions_of(lesions, features, volume, visits, needs_visits=True)
    if links is not None:
        corrections = read_corrections(Table.of(links, "the table of links"), None, found.patient_ids)
        found = replace(found, corrections=corrections)
    found = checked(found, parse_rules({"visits": visits}))
    if not found.follow_up:
        raise InputError("give `visits`, in order and with the baseline first")
    warn_of(found.exclusions)
    rows = of_every_visit(found).rows.reset_index(drop=True)
    return Followed(link_table(found.follow_up), response_table(found.follow_up), rows)
