"""Everything that a run found, and the tables and models that it writes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from lesionwise.analyses.diagnostics import CohortChecks
from lesionwise.cohort.join import CohortData
from lesionwise.cohort.lesions import MASK_VOLUME, with_own
from lesionwise.features.kinds import known_kinds
from lesionwise.review.doubts import outline_warnings
from lesionwise.study import Study
from lesionwise.study.clinical import OutcomeKind
from lesionwise.study.sources import FeatureSource
from lesionwise.support.grouping import group
from lesionwise.support.versions import versions
from lesionwise.tables.writing import to_csv, to_parquet

if TYPE_CHECKING:  # slow to import, and a run may have no model
    from lesionwise.analyses.comparison.analysis import Comparison
    from lesionwise.analyses.signature.analysis import SignatureResult
    from lesionwise.evaluation.verdicts import Verdict
    from lesionwise.models.frozen import LinearModel

LESION_COLUMNS = ["cohort", "patient_id", "lesion", "image_series_uid", "mask_series_uid", "voxel_count"]
EXCLUSION_COLUMNS = ["cohort", "patient_id", "lesion", "stage", "reason"]


@dataclass(frozen=True)
class Analysis:
    """One endpoint's models."""

    endpoint: str
    kind: OutcomeKind
    secondaries: int  # how many share its 5%, or 0 for the primary endpoint
    cohorts: dict[str, CohortData]  # with the patients who have this outcome
    comparison: Comparison | None
    signature: SignatureResult | None
    folder: str  # under models/ and figures/

    @property
    def verdicts(self) -> list[Verdict]:
        """The main model's or, in a study of a signature alone, the signature's."""
        judged = self.comparison or self.signature
        return judged.verdicts if judged else []

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return _stacked([part.tables for part in (self.comparison, self.signature) if part])


@dataclass
class Results:
    study: Study
    cohorts: dict[str, CohortData]
    analyses: list[Analysis] = field(default_factory=list)  # the primary endpoint first
    differences: list[str] = field(default_factory=list)  # between training and validation cohorts
    readings: list[str] = field(default_factory=list)  # how the tables were read
    checks: dict[str, CohortChecks] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)  # since the run before

    @property
    def notices(self) -> list[str]:
        return self.readings + self.warnings

    @property
    def warnings(self) -> list[str]:
        notices = [notice for cohort in self.cohorts.values() for notice in cohort.listing.notices]
        if any(audit.disagreements for cohort in self.cohorts.values() for audit in cohort.extracted.audits):
            notices.append("The compiled kernels disagreed with PyRadiomics, so PyRadiomics computed every feature.")
        in_results = [
            notes
            for cohort in self.cohorts.values()
            for (patient, _), notes in cohort.extracted.notes.items()
            if patient in cohort.clinical.index
        ]
        notices += outline_warnings(in_results)
        failures = [
            analysis.signature.gene_failure
            for analysis in self.analyses
            if analysis.signature and analysis.signature.gene_failure
        ]
        notices += [f"Gene sets were not tested: {failure}." for failure in dict.fromkeys(failures)]
        exclusions = [exclusion for cohort in self.cohorts.values() for exclusion in cohort.exclusions]
        if unfinished := sum(exclusion.transient for exclusion in exclusions):
            notices.append(f"{unfinished} exclusions come from failures that may pass. The next run tries them again.")
        if failed := sum(cohort.extracted.failed_controls for cohort in self.cohorts.values()):
            notices.append(f"{failed} shuffled or perturbed copies failed. The next run tries them again.")
        return notices + self.differences

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        in_cohorts = [(name, exclusion) for name, cohort in self.cohorts.items() for exclusion in cohort.exclusions]
        for analysis in self.analyses:
            for by_cohort in (part.exclusions for part in (analysis.comparison, analysis.signature) if part):
                in_cohorts += [(name, exclusion) for name, listed in by_cohort.items() for exclusion in listed]
        rows = [(name, e.patient_id, e.lesion, e.stage, e.reason) for name, e in dict.fromkeys(in_cohorts)]
        return pd.DataFrame(rows, columns=EXCLUSION_COLUMNS, dtype="str")

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table but the lesions and the verdicts, by file name."""
        parts = [
            {name: table.assign(endpoint=analysis.endpoint) for name, table in analysis.tables.items()}
            for analysis in self.analyses
        ]
        for cohort, checks in self.checks.items():
            of_checks = {
                "scanners": checks.scanners,
                "scanner_effects": checks.scanner_effects,
                "perturbation": checks.perturbation,
                "patients": self.cohorts[cohort].patient_table(),
            }
            parts.append({name: _in_cohort(cohort, table) for name, table in of_checks.items()})
        return {"exclusions": self.exclusions} | {name: _cohort_first(table) for name, table in _stacked(parts).items()}

    def lesion_table(self) -> pd.DataFrame:
        tables = [_in_cohort(name, cohort.lesions) for name, cohort in self.cohorts.items()]
        table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
        own_features = [name for cohort in self.cohorts.values() for name in cohort.own_features if name != MASK_VOLUME]
        features = with_own(table.columns, filter(table.columns.__contains__, own_features))
        described = table.drop(columns=features)
        described = described.reindex(
            columns=[*LESION_COLUMNS, *described.columns.drop(LESION_COLUMNS, errors="ignore")]
        )
        types = {"voxel_count": "Int64", "image_series_uid": "str", "mask_series_uid": "str"}
        return described.astype(types).join(table[features])

    def files(self) -> dict[str, bytes]:
        lesions = self.lesion_table()
        files = {"lesions.parquet": to_parquet(lesions), "lesions.csv": to_csv(lesions)}
        files |= {f"{name}.csv": to_csv(table) for name, table in self.tables.items()}
        aggregation, signature = self.study.aggregation, self.study.signature
        for analysis in self.analyses:
            folder = f"models/{analysis.folder}"
            if analysis.comparison and aggregation:
                for name, model in analysis.comparison.models.items():
                    cohort = analysis.cohorts[aggregation.cohort]
                    files[f"{folder}{name}.json"] = self._model_file(model, cohort, aggregation.combat)
            if analysis.signature and analysis.signature.model and signature:
                cohort = analysis.cohorts[signature.train]
                files[f"{folder}signature.json"] = self._model_file(analysis.signature.model, cohort, None)
        return files

    def _model_file(self, model: LinearModel, cohort: CohortData, batch: str | None) -> bytes:
        from lesionwise.models.file import ModelFile, SideTable

        study, source, clinical, join = self.study, cohort.spec.source, cohort.spec.clinical, cohort.spec.join
        assert clinical
        needs_own = not set(cohort.own_features).isdisjoint(model.needed_features)
        settings = cohort.extracted.settings(cohort.lesions)
        return ModelFile(
            versions=versions(),
            study=study.name,
            cohort=cohort.name,
            endpoint=cohort.endpoint_name,
            synthetic=study.synthetic,
            rules=cohort.spec.rules,
            extraction=None if cohort.spec.images else next(iter(settings.values()), None),
            image_extractions=settings if cohort.spec.images else {},
            engine=cohort.extracted.engine,
            modalities=known_kinds(cohort.lesions),
            patient_column=source.patient if isinstance(source, FeatureSource) else "patient_id",
            lesion_column=source.lesion if isinstance(source, FeatureSource) else "lesion",
            missing_values=source.missing_values if isinstance(source, FeatureSource) else [],
            volume=source.volume if isinstance(source, FeatureSource) else None,
            clinical=SideTable.of(clinical) if model.covariates else None,
            join=SideTable.of(join) if join and needs_own else None,
            batch=batch if model.combat else None,
            model=model,
        ).to_json()


def _in_cohort(name: str, table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([pd.DataFrame({"cohort": name}, table.index, dtype="str"), table], axis=1)


def _stacked(parts: list[dict[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Tables of one name, one under another. A table with no row is left out."""
    named = group([item for part in parts for item in part.items() if len(item[1])], lambda item: item[0])
    return {name: pd.concat([table for _, table in pairs], ignore_index=True) for name, pairs in named.items()}


def _cohort_first(table: pd.DataFrame) -> pd.DataFrame:
    return table[["cohort", *table.columns.drop("cohort")]] if "cohort" in table else table
