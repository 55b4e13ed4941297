"""What a table says of its lesions over time: their diameters, and their links by name or as they were stored."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.cohort.corrections import ends, uncovered
from lesionwise.cohort.lesions import DIAMETER, MASK_VOLUME, LesionTable
from lesionwise.features.names import SIZES
from lesionwise.imaging.visits.links import Link, by_names

Names = Mapping[str, Sequence[str]]  # one patient's lesions, by visit


def diameters(rows: pd.DataFrame, baseline: str) -> pd.Series:
    """The longest axial one; else the longest in any direction; else that of a ball of the same volume.

    A patient keeps the measure that their baseline has, since a change of measure would pass for a change in size.
    """
    measures = rows.reindex(columns=[DIAMETER, SIZES[3], SIZES[2]]).astype(float)
    is_later = (rows["visit"] != baseline).to_numpy()[:, np.newaxis]
    measures = measures.where((measures > 0) | (is_later & (measures == 0))).assign(
        ball=np.cbrt(rows[MASK_VOLUME] * 6 / np.pi)
    )
    is_usable = (measures.notna() | is_later).groupby(rows["patient_id"]).transform("all")
    return pd.Series(measures.to_numpy()[np.arange(len(rows)), is_usable.to_numpy().argmax(axis=1)], rows.index)


def known_volumes(rows: pd.DataFrame) -> pd.Series:
    """0 for a lesion that has gone. NaN where the size is blank, negative, or at odds with the diameter."""
    has_diameter = rows.reindex(columns=[DIAMETER])[DIAMETER] > 0
    return rows[MASK_VOLUME].where((rows[MASK_VOLUME] > 0) | ((rows[MASK_VOLUME] == 0) & ~has_diameter))


class ByName:
    """One name is one lesion. One with no row has gone, and one with no size was not measured."""

    def __init__(self, lesions: LesionTable) -> None:
        self._volumes: dict[tuple[str, str], dict[str, float]] = {}  # by patient and visit, and by name in lower case
        for key, volume in zip(lesions.keys, known_volumes(lesions.rows), strict=True):
            self._volumes.setdefault((key.patient_id, key.visit), {})[key.lesion.casefold()] = volume
        self._lists_the_gone = any(
            0 in own.values() and np.nansum([*own.values()]) > 0 for own in self._volumes.values()
        )

    def links(self, patient: str, names: Names, earlier: str, later: str) -> Iterator[Link]:
        before, after = (self._volumes.get((patient, visit), {}) for visit in (earlier, later))
        for link in by_names(names[earlier], names[later]):
            volume = after.get(link.earlier_lesion.casefold())
            if link.status == "gone" and np.isnan(volume or 0):
                yield replace(link, status="not_covered")
            elif link.status == "gone" and volume is None and self._lists_the_gone:
                yield replace(
                    link,
                    doubt="it has no row, where others that went have size 0; if not measured, give it an empty row",
                )
            elif link.status == "new" and np.isnan(before.get(link.lesion.casefold(), 0)):
                yield replace(link, doubt=f"it has a row with no size at {earlier}, so it may not be new")
            else:
                yield link


def still_whole(stored: list[Link], names: Names) -> list[Link]:
    """A merge or split that has lost a lesion, as when rows are filtered, would pass for growth or shrinking."""
    present = [own for own in stored if all(lesion in names.get(visit, ()) for _, visit, lesion in ends(own))]
    parents = Counter((own.visit, own.lesion) for own in present if own.earlier_lesion)
    broken = [own for own in present if own.status == "merged" and parents[own.visit, own.lesion] < 2]
    broken += [own for own in stored if own.status in ("merged", "split") and own not in present]
    return uncovered(
        stored, set().union(*map(ends, broken)), "a lesion that it merged with or split from is not in the table"
    )
