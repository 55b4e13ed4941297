"""A cohort's lesions joined to its outcomes, with a reason for everyone who is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.cohorts.clinical import columns_of
from lesionwise.cohorts.endpoints import SURVIVAL, Endpoint
from lesionwise.cohorts.lesions import lesion_volumes
from lesionwise.errors import Exclusion
from lesionwise.features.collection import Extracted
from lesionwise.features.kinds import known_kinds, scan_kinds
from lesionwise.features.names import feature_columns
from lesionwise.sources.patient import Listing
from lesionwise.study import Cohort, TciaSource
from lesionwise.support.arrays import Bools
from lesionwise.tables.ids import match_ids


@dataclass(frozen=True)
class CohortData:
    name: str
    spec: Cohort
    extracted: Extracted
    lesions: pd.DataFrame  # of the patients who are in the results
    clinical: pd.DataFrame  # a row for each of those patients, in order of ID; no columns without a table
    exclusions: list[Exclusion]
    listing: Listing

    @property
    def features(self) -> list[str]:
        return feature_columns(self.lesions.columns)

    @property
    def found_ids(self) -> set[str]:
        """Everyone whom the source has, whether or not they are in the results."""
        exclusions = [*self.listing.exclusions, *self.extracted.exclusions]
        return {*self.extracted.lesions["patient_id"], *(exclusion.patient_id for exclusion in exclusions)} - {""}

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(SURVIVAL, self.clinical[["time", "event"]])

    @property
    def held_out(self) -> Bools:
        if "holdout" not in self.clinical:
            return np.zeros(len(self.clinical), bool)
        return np.asarray(self.clinical["holdout"], bool)

    def columns(self, role: str) -> pd.DataFrame:
        return columns_of(self.clinical, role)

    def without_holdout(self) -> "CohortData":
        kept = self.clinical[~self.held_out]
        return replace(self, lesions=self.lesions[self.lesions["patient_id"].isin(kept.index)], clinical=kept)

    def unfit_to_validate(self, training: "CohortData") -> str:
        """Why a model from `training` cannot be scored here, or nothing if it can."""
        if self.lesions.empty:
            return f"cohort {self.name!r} has no lesion left"
        trained, found = known_kinds(training.lesions), known_kinds(self.lesions)
        if trained and found and trained != found:
            return f"its scans are {found[0]}, and the model was trained on {trained[0]}"
        return ""

    def patient_table(self) -> pd.DataFrame:
        """How the clinical table was read, for each patient in the results."""
        volumes = lesion_volumes(self.lesions).groupby(self.lesions["patient_id"])
        outcomes = self.clinical.reindex(columns=["time", "event"])
        table = {
            "endpoint": SURVIVAL if self.spec.clinical else "",
            "time_days": outcomes["time"],
            "event": outcomes["event"].astype("Int64"),
            "lesions": volumes.size(),
            "total_volume_mm3": volumes.sum(),
        }
        return pd.DataFrame(table, self.clinical.index).rename_axis("patient_id").reset_index()


def common_features(cohorts: Sequence[CohortData]) -> list[str]:
    """Those of the first cohort that every other has too."""
    others = [set(cohort.features) for cohort in cohorts[1:]]
    return [name for name in cohorts[0].features if all(name in features for features in others)]


def join_cohort(
    name: str, spec: Cohort, extracted: Extracted, clinical: pd.DataFrame | None, listing: Listing
) -> CohortData:
    lesions, exclusions = extracted.lesions, [*listing.exclusions, *extracted.exclusions]
    if spec.clinical and len(lesions):
        lesions, odd = _of_one_modality(lesions)
        exclusions += odd
    imaged = sorted(set(lesions["patient_id"]))
    if clinical is None or spec.clinical is None:
        return CohortData(
            name, spec, extracted, lesions, pd.DataFrame(index=imaged), _tidied(exclusions, lesions), listing
        )
    everyone = sorted({*imaged, *(exclusion.patient_id for exclusion in exclusions)} - {""})
    listed_as = match_ids(everyone, clinical.index.tolist(), spec.clinical.table)
    outcomes = clinical.reindex([listed_as.get(patient) for patient in imaged]).set_axis(imaged)
    for patient, gaps in outcomes[["time", "event"]].isna().iterrows():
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
    outcomes = outcomes.dropna(subset=["time", "event"])
    copies = _copies(lesions[lesions["patient_id"].isin(outcomes.index)])
    outcomes, exclusions = outcomes.drop(index=[copy.patient_id for copy in copies]), exclusions + copies
    lesions = lesions[lesions["patient_id"].isin(outcomes.index)]
    return CohortData(name, spec, extracted, lesions, outcomes, _tidied(exclusions, lesions), listing)


def _tidied(exclusions: list[Exclusion], lesions: pd.DataFrame) -> list[Exclusion]:
    """In order. A `model` row is about a lesion in the results, so it goes when its patient does."""
    kept = set(lesions["patient_id"])
    return sorted(exclusion for exclusion in exclusions if exclusion.stage != "model" or exclusion.patient_id in kept)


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
