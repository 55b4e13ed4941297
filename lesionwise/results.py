"""Everything that a run found, and the tables and models that it writes."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from platform import python_version

import pandas as pd

from lesionwise.aggregation.comparison import Comparison
from lesionwise.checks.cohort import CohortChecks
from lesionwise.cohorts.join import CohortData
from lesionwise.features.kinds import known_kinds
from lesionwise.features.names import feature_columns
from lesionwise.features.parameters import Parameters
from lesionwise.signature.analysis import SignatureResult
from lesionwise.study import FeatureSource, Study
from lesionwise.survival.frozen import LinearModel
from lesionwise.survival.model import ModelFile
from lesionwise.tables.writing import to_csv, to_parquet

LESION_COLUMNS = ["cohort", "patient_id", "lesion", "image_series_uid", "mask_series_uid", "voxel_count"]
EXCLUSION_COLUMNS = ["cohort", "patient_id", "lesion", "stage", "reason"]
_PACKAGES = (
    *("lesionwise", "pyradiomics-bhklab", "SimpleITK", "PyWavelets", "pydicom", "numpy", "scipy", "numba"),
    *("pandas", "scikit-learn", "scikit-survival", "gseapy", "prefect", "distributed"),
)


@cache
def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in _PACKAGES}


@dataclass
class Results:
    study: Study
    parameters: Parameters | None
    cohorts: dict[str, CohortData]
    comparison: Comparison | None = None
    signature: SignatureResult | None = None
    checks: dict[str, CohortChecks] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)  # since the run before

    @property
    def notices(self) -> list[str]:
        notices = [notice for cohort in self.cohorts.values() for notice in cohort.listing.notices]
        if any(audit.disagreements for cohort in self.cohorts.values() for audit in cohort.extracted.audits):
            notices.append("The compiled kernels disagreed with PyRadiomics, so PyRadiomics computed every feature.")
        overlapping = sum(
            any(note.code == "overlaps" for note in notes)
            for cohort in self.cohorts.values()
            for (patient, _), notes in cohort.extracted.notes.items()
            if cohort.spec.clinical and patient in cohort.clinical.index
        )
        if self.signature and self.signature.gene_failure:
            notices.append(f"Gene sets were not tested: {self.signature.gene_failure}.")
        if overlapping:
            notices.append(
                f"{overlapping} lesions overlap another. If `rois` matches two outlines of one tumour, narrow it."
            )
        if unfinished := sum(
            exclusion.transient for cohort in self.cohorts.values() for exclusion in cohort.exclusions
        ):
            notices.append(f"{unfinished} exclusions come from failures that may pass. The next run tries them again.")
        if failed := sum(cohort.extracted.failed_controls for cohort in self.cohorts.values()):
            notices.append(f"{failed} shuffled or perturbed copies failed. The next run tries them again.")
        return notices

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        found = [(name, exclusion) for name, cohort in self.cohorts.items() for exclusion in cohort.exclusions]
        if self.comparison and self.study.aggregation:
            found += [(self.study.aggregation.cohort, exclusion) for exclusion in self.comparison.exclusions]
        if self.signature:
            found += [(name, exclusion) for name, own in self.signature.exclusions.items() for exclusion in own]
        rows = [(name, e.patient_id, e.lesion, e.stage, e.reason) for name, e in found]
        return pd.DataFrame(rows, columns=EXCLUSION_COLUMNS, dtype="str")

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table but the lesions, by file name."""
        parts: list[tuple[str, pd.DataFrame]] = []
        if (found := self.comparison) and (spec := self.study.aggregation):
            own = {
                "aggregation": found.table,
                "selected_features": found.selections,
                "holdout": found.holdout,
                "published_protocol": found.published,
                "risks": found.risks,
                "lesion_influence": found.influence,
            }
            parts += [(name, _in_cohort(spec.cohort, table)) for name, table in own.items() if table is not None]
        parts += self.signature.tables.items() if self.signature else []
        for cohort, checks in self.checks.items():
            own = {
                "scanners": checks.scanners,
                "scanner_effects": checks.scanner_effects,
                "perturbation": checks.perturbation,
            }
            parts += [(name, _in_cohort(cohort, table)) for name, table in own.items() if table is not None]
        parts += [
            ("patients", _in_cohort(name, cohort.patient_table()))
            for name, cohort in self.cohorts.items()
            if len(cohort.lesions)
        ]
        tables = {"exclusions": self.exclusions}
        for name, table in parts:
            if len(table):
                tables[name] = pd.concat([tables[name], table], ignore_index=True) if name in tables else table
        return tables

    def lesion_table(self) -> pd.DataFrame:
        tables = [_in_cohort(name, cohort.lesions) for name, cohort in self.cohorts.items()]
        table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
        features = feature_columns(table.columns)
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
        study = self.study
        if self.comparison and study.aggregation:
            for name, model in self.comparison.models.items():
                files[f"models/{name}.json"] = self._model_file(
                    model, study.aggregation.cohort, study.aggregation.combat
                )
        if self.signature and self.signature.model and study.signature:
            files["models/signature.json"] = self._model_file(self.signature.model, study.signature.train, None)
        return files

    def _model_file(self, model: LinearModel, name: str, batch: str | None) -> bytes:
        cohort, study = self.cohorts[name], self.study
        source = cohort.spec.source
        return ModelFile(
            versions=versions(),
            study=study.name,
            cohort=name,
            synthetic=study.synthetic,
            rules=cohort.spec.rules,
            extraction=self.parameters if cohort.spec.has_images else None,
            engine=cohort.extracted.engine,
            modalities=known_kinds(cohort.lesions),
            patient_column=source.patient if isinstance(source, FeatureSource) else "patient_id",
            lesion_column=source.lesion if isinstance(source, FeatureSource) else "lesion",
            missing_values=source.missing_values if isinstance(source, FeatureSource) else [],
            batch=batch if model.combat else None,
            model=model,
        ).to_json()


def _in_cohort(name: str, table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([pd.DataFrame({"cohort": name}, table.index, dtype="str"), table], axis=1)
