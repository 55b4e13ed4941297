"""How well each pair of readers agree, in the decisions that they made without seeing another's."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from lesionwise.review.decisions import Decision
from lesionwise.support.grouping import group

_COLUMNS = ["about", "reader", "other_reader", "n", "percent_agreement", "kappa"]


def cohens_kappa(first: Sequence[str], second: Sequence[str]) -> float:
    """NaN where both readers always give the same one answer, since chance then explains it."""
    observed = sum(one == other for one, other in zip(first, second, strict=True)) / len(first)
    counts = Counter(second)
    chance = sum(counts[label] for label in first) / len(first) ** 2
    return (observed - chance) / (1 - chance) if chance < 1 else np.nan


def agreement_table(unaided: Sequence[Decision]) -> pd.DataFrame:
    """A row for each pair's outlines, and one for their links. To reject a patient is to reject each lesion."""
    rejected = {(own.reader, own.patient_id) for own in unaided if not (own.lesion or own.links)}
    readers, rows = sorted({own.reader for own in unaided}), []
    about = {"outlines": [own for own in unaided if own.lesion], "links": [own for own in unaided if own.links]}
    for name, decisions in about.items():
        answers: dict[str, dict[object, str]] = {reader: {} for reader in readers}
        for subject, of_subject in group(
            decisions, lambda own: (own.patient_id, own.visit, own.lesion, own.outline)
        ).items():
            for reader, theirs in answers.items():
                actions = {own.action for own in of_subject if own.reader == reader}
                if name == "outlines" and (reader, of_subject[0].patient_id) in rejected:
                    actions = {"reject"}
                if len(actions) == 1:  # or they did not decide, or did so twice and differently
                    theirs[subject] = actions.pop()
        for reader, other in combinations(readers, 2):
            if shared := [subject for subject in answers[reader] if subject in answers[other]]:
                first, second = ([answers[who][subject] for subject in shared] for who in (reader, other))
                percent = 100 * np.mean(np.equal(first, second))
                rows.append((name, reader, other, len(shared), percent, cohens_kappa(first, second)))
    return pd.DataFrame(rows, columns=_COLUMNS)
