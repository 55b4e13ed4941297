"""A cohort's lesions joined to its outcomes, with a reason for everyone who is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.cohort.burden import burden
from lesionwise.cohort.clinical import columns_of
from lesionwise.cohort.endpoints import Endpoint, has_any_outcome, outcome_columns
from lesionwise.cohort.lesions import lesion_volumes, with_own
from lesionwise.cohort.own_features import NO_OWN_FEATURES, OwnFeatures
from lesionwise.errors import Exclusion
from lesionwise.features.collection import Extracted
from lesionwise.features.kinds import known_kinds, scan_kinds
from lesionwise.sources.patient import Listing
from lesionwise.study import CohortSettings
from lesionwise.study.clinical import SURVIVAL
from lesionwise.study.sources import TciaSource
from lesionwise.support.arrays import Bools
from lesionwise.tables.ids import match_ids

LACKS_ENDPOINT = "the cohort does not have this endpoint"


@dataclass(frozen=True)
class CohortData:
    name: str
    spec: CohortSettings
    extracted: Extracted
    lesions: pd.DataFrame  # of the patients who are in the results
    clinical: pd.DataFrame  # a row for each of those patients, in order of ID; no columns without a table
    exclusions: list[Exclusion]
    listing: Listing
    own_features: tuple[str, ...] = ()  # columns of `lesions` that are features without PyRadiomics' names
    endpoint_name: str = SURVIVAL

    @property
    def features(self) -> list[str]:
        return with_own(self.lesions.columns, self.own_features)

    @property
    def found_ids(self) -> set[str]:
        """Everyone whom the source has, whether or not they are in the results."""
        exclusions = [*self.listing.exclusions, *self.extracted.exclusions]
        return {*self.extracted.lesions["patient_id"], *(exclusion.patient_id for exclusion in exclusions)} - {""}

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.endpoint_name, outcome_columns(self.clinical, self.endpoint_name).dropna())

    def for_endpoint(self, name: str) -> "CohortData":
        """The patients who have that outcome. Nobody, in a cohort that has other endpoints only."""
        cohort = replace(self, endpoint_name=name)
        if not self.spec.clinical:
            return cohort
        if name not in self.spec.outcomes:
            return cohort._only(np.zeros(len(self.clinical), bool))
        return cohort._only(self.clinical.index.isin(cohort.endpoint.patient_ids))

    @property
    def held_out(self) -> Bools:
        if "holdout" not in self.clinical:
            return np.zeros(len(self.clinical), bool)
        return np.asarray(self.clinical["holdout"], bool)

    def columns(self, role: str) -> pd.DataFrame:
        return columns_of(self.clinical, role)

    def as_written(self, role: str) -> pd.DataFrame:
        """The same columns, with each stage and category as the user's table spells it."""
        columns = self.columns(role)
        return columns.assign(**self.columns("shown").filter(list(columns)))

    def without_holdout(self) -> "CohortData":
        return self._only(~self.held_out)

    def _only(self, patients: Bools) -> "CohortData":
        kept = self.clinical[patients]
        return replace(self, lesions=self.lesions[self.lesions["patient_id"].isin(kept.index)], clinical=kept)

    def unfit_to_validate(self, training: "CohortData") -> str:
        """Why a model from `training` cannot be scored here, or nothing if it can."""
        if self.endpoint_name not in self.spec.outcomes:
            return LACKS_ENDPOINT
        if self.lesions.empty:
            return f"cohort {self.name!r} has no patient with a lesion and this outcome"
        trained, here = known_kinds(training.lesions), known_kinds(self.lesions)
        if trained and here and trained != here:
            return f"its scans are {here[0]}, and the model was trained on {trained[0]}"
        return ""

    def patient_table(self) -> pd.DataFrame:
        """How the clinical table was read, for each patient in the results."""
        volumes = lesion_volumes(self.lesions).groupby(self.lesions["patient_id"])
        sizes = pd.DataFrame({"lesions": volumes.size(), "total_volume_mm3": volumes.sum()}).join(burden(self.lesions))
        tables = []
        for name in self.spec.outcomes or [""]:
            outcomes = outcome_columns(self.clinical, name)
            table = pd.DataFrame({"endpoint": name}, self.clinical.index).assign(
                time_days=outcomes.get("time", np.nan), event=outcomes.get("event", np.nan)
            )
            flags = outcomes.filter(["competing"]).astype("Int64")
            tables.append(table.astype({"event": "Int64"}).join(sizes).join(flags))
        return pd.concat(tables).rename_axis("patient_id").reset_index()


def common_features(cohorts: Sequence[CohortData]) -> list[str]:
    """Those of the first cohort that every other has too."""
    others = [set(cohort.features) for cohort in cohorts[1:]]
    return [name for name in cohorts[0].features if all(name in features for features in others)]


def join_cohort(
    name: str,
    spec: CohortSettings,
    extracted: Extracted,
    clinical: pd.DataFrame | None,
    listing: Listing,
    own_features: OwnFeatures = NO_OWN_FEATURES,
) -> CohortData:
    lesions, exclusions = own_features.added_to(extracted.lesions), [*listing.exclusions, *extracted.exclusions]
    exclusions += own_features.gaps_in(lesions)
    if spec.clinical and len(lesions):
        lesions, odd = _of_one_modality(lesions)
        exclusions += odd
        if odd:
            narrowed = extracted.with_features_of(lesions)
            lesions = lesions.drop(columns=extracted.lesions.columns.difference(narrowed.lesions.columns))
            extracted = narrowed
    imaged = sorted(set(lesions["patient_id"]))
    if clinical is None or spec.clinical is None:
        nothing = pd.DataFrame(index=imaged)
        return CohortData(
            name, spec, extracted, lesions, nothing, _tidied(exclusions, lesions), listing, own_features.names
        )
    everyone = sorted({*imaged, *(exclusion.patient_id for exclusion in exclusions)} - {""})
    listed_as = match_ids(everyone, clinical.index.tolist(), spec.clinical.table)
    outcomes = clinical.reindex([listed_as.get(patient) for patient in imaged]).set_axis(imaged)
    exclusions += _without_outcome(outcomes, spec, set(listed_as))
    part_of_collection = isinstance(spec.source, TciaSource) and (spec.source.patients or spec.source.limit)
    if not part_of_collection:
        absent = clinical.index.difference(list(listed_as.values()))
        exclusions += [
            Exclusion(patient, "", "clinical", "in the clinical table, but the source has no such patient")
            for patient in absent
        ]
    outcomes = outcomes[has_any_outcome(outcomes, spec.outcomes)]
    copies = _copies(lesions[lesions["patient_id"].isin(outcomes.index)])
    outcomes = outcomes.drop(index=[copy.patient_id for copy in copies])
    exclusions += copies
    lesions = lesions[lesions["patient_id"].isin(outcomes.index)]
    return CohortData(
        name, spec, extracted, lesions, outcomes, _tidied(exclusions, lesions), listing, own_features.names
    )


def _without_outcome(clinical: pd.DataFrame, spec: CohortSettings, listed: set[str]) -> list[Exclusion]:
    """One row for each endpoint that a patient lacks. They still count toward the others."""
    exclusions = [
        Exclusion(patient, "", "clinical", "no outcome: the clinical table does not list this ID")
        for patient in clinical.index.difference(list(listed))
    ]
    for name, outcome in spec.outcomes.items():
        which = f" for {name!r}" if len(spec.outcomes) > 1 else ""
        gaps = outcome_columns(clinical, name).filter(["time", "event"]).isna()
        for patient, is_absent in gaps[gaps.any(axis=1) & gaps.index.isin(listed)].iterrows():
            lacks = "value" if outcome.outcome else " or ".join(is_absent.index[is_absent])
            exclusions.append(
                Exclusion(patient, "", "clinical", f"no outcome{which}: the clinical table has no {lacks}")
            )
    return exclusions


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
