"""A cohort's lesions joined to its outcomes, with a reason for everyone who is left out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.errors import Exclusion
from lesionwise.features.collection import Extracted
from lesionwise.features.kinds import scan_kinds
from lesionwise.pooling.patients import Patients
from lesionwise.study import Cohort, TciaSource
from lesionwise.tables.ids import match_ids


@dataclass(frozen=True)
class CohortData:
    name: str
    spec: Cohort
    extracted: Extracted
    lesions: pd.DataFrame  # of the patients who are in the results
    clinical: pd.DataFrame  # a row for each of those patients, in order of ID; no columns without a table
    exclusions: list[Exclusion]

    def without_holdout(self) -> "CohortData":
        kept = self.clinical[~self.clinical["holdout"].astype(bool)] if "holdout" in self.clinical else self.clinical
        return replace(self, lesions=self.lesions[self.lesions["patient_id"].isin(kept.index)], clinical=kept)

    def patients(self, seed: int, *, shuffled: bool = False) -> Patients:
        """In the order of `clinical`. With `shuffled`, the negative control's features, row for row."""
        patients = Patients.of(self.lesions, self.spec.labels, seed)
        if not shuffled:
            return patients
        assert self.extracted.shuffled is not None
        values = self.extracted.shuffled.loc[self.lesions.index].to_numpy(float)[patients.lesions.source_rows]
        return replace(patients, lesions=replace(patients.lesions, values=np.ascontiguousarray(values)))


def join_cohort(
    name: str, spec: Cohort, extracted: Extracted, clinical: pd.DataFrame | None, excluded: list[Exclusion]
) -> CohortData:
    """`excluded` holds what the source left out before extraction."""
    lesions, exclusions = extracted.lesions, [*excluded, *extracted.exclusions]
    if spec.clinical and len(lesions):
        lesions, odd = _of_one_modality(lesions)
        exclusions += odd
    imaged = sorted(set(lesions["patient_id"]))
    if clinical is None or spec.clinical is None:
        return CohortData(name, spec, extracted, lesions, pd.DataFrame(index=imaged), sorted(exclusions))
    everyone = sorted({*imaged, *(exclusion.patient_id for exclusion in exclusions)} - {""})
    listed_as = match_ids(everyone, clinical.index.tolist(), spec.clinical.table)
    own = clinical.reindex([listed_as.get(patient) for patient in imaged]).set_axis(imaged)
    for patient, gaps in own[["time", "event"]].isna().iterrows():
        if gaps.any():
            lacks = f"has no {' or '.join(gaps.index[gaps])}" if patient in listed_as else "does not list this ID"
            exclusions.append(Exclusion(patient, "", "clinical", f"no outcome: the clinical table {lacks}"))
    part_of_collection = isinstance(spec.source, TciaSource) and (spec.source.patients or spec.source.limit)
    if not part_of_collection:
        absent = clinical.index.difference(list(listed_as.values()))
        exclusions += [
            Exclusion(patient, "", "clinical", "in the clinical table, but the source has no such patient")
            for patient in absent
        ]
    own = own.dropna(subset=["time", "event"])
    copies = _copies(lesions[lesions["patient_id"].isin(own.index)])
    own, exclusions = own.drop(index=[copy.patient_id for copy in copies]), exclusions + copies
    return CohortData(name, spec, extracted, lesions[lesions["patient_id"].isin(own.index)], own, sorted(exclusions))


def _copies(lesions: pd.DataFrame) -> list[Exclusion]:
    """One scan under two IDs would be learned from under one and scored under the other. The first ID stays."""
    if "image_series_uid" not in lesions:
        return []
    scans = lesions.groupby("patient_id")["image_series_uid"].first()
    first = scans.index.to_series().groupby(scans.mask(scans == "")).transform("first").dropna()
    return [
        Exclusion(str(patient), "", "selection", f"its scan is the same as patient {other}'s")
        for patient, other in first[first != first.index].items()
    ]


def _of_one_modality(lesions: pd.DataFrame) -> tuple[pd.DataFrame, list[Exclusion]]:
    """The commonest kind of scan stays."""
    kinds = scan_kinds(lesions)
    by_patient = kinds.groupby(lesions["patient_id"]).first()
    usual = by_patient.mode()[0]
    return lesions[kinds == usual], [
        Exclusion(
            patient, "", "selection", f"the scan is {kind} and most of the cohort's are {usual}; see select.modality"
        )
        for patient, kind in by_patient[by_patient != usual].items()
    ]
