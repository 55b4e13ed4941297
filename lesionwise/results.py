"""Everything that a run found, and the tables and models that it writes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from lesionwise.analyses.diagnostics import CohortChecks
from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import MASK_VOLUME, ExtractionLog, FollowUp, LesionTable, with_own
from lesionwise.cohort.visits import link_table, link_warning, of_every_visit, response_table
from lesionwise.errors import Exclusion, counted
from lesionwise.evaluation.scanners import knows_hospitals
from lesionwise.review.doubts import outline_warnings
from lesionwise.review.findings import Findings
from lesionwise.study import Study
from lesionwise.study.clinical import OutcomeKind
from lesionwise.study.sources import TciaSource
from lesionwise.support.hashing import digest
from lesionwise.tables.writing import labelled, stacked, to_csv, to_parquet

if TYPE_CHECKING:  # slow to import, and a run may have no model
    from lesionwise.analyses.comparison.analysis import Comparison
    from lesionwise.analyses.signature.analysis import SignatureResult
    from lesionwise.evaluation.verdicts import Verdict
    from lesionwise.models.file import Evidence

LESION_COLUMNS = ["cohort", "patient_id", "lesion", "image_series_uid", "mask_series_uid", "voxel_count"]
EXCLUSION_COLUMNS = ["cohort", "patient_id", "lesion", "stage", "reason"]


@dataclass(frozen=True)
class Analysis:
    """One endpoint's models."""

    endpoint: str
    secondaries: int  # how many share its 5%, or 0 for the primary endpoint
    cohorts: dict[str, Cohort]  # with the patients who have this outcome
    comparison: Comparison | None
    signature: SignatureResult | None
    folder: str  # under models/ and figures/
    study: Study

    def trained_in(self, *, signature: bool = False) -> Cohort:
        aggregation, settings = self.study.aggregation, self.study.signature
        if aggregation and self.comparison and not signature:
            return self.cohorts[aggregation.cohort]
        assert settings
        return self.cohorts[settings.train]

    @property
    def kind(self) -> OutcomeKind:
        return self.trained_in().clinical.endpoints[self.endpoint].keys.kind

    @property
    def verdicts(self) -> list[Verdict]:
        """The main model's or, in a study of a signature alone, the signature's."""
        judged = self.comparison or self.signature
        return judged.verdicts if judged else []

    def evidence(self, judged: str, *, signature: bool = False) -> Evidence:
        """For a model file."""
        from lesionwise.evaluation.verdicts import ASKED
        from lesionwise.models.file import Evidence, Judgement, Validation

        verdicts = self.signature.verdicts if signature and self.signature else self.verdicts
        elsewhere = [own for verdict in verdicts if verdict.question == "holds_elsewhere" for own in verdict.contests]
        return Evidence(
            judged=judged,
            verdicts=[
                Judgement(question=own.question, asks=ASKED[own.question], verdict=own.answer) for own in verdicts
            ],
            validation=[
                Validation(cohort=own.where, patients=own.score.patients, events=own.score.events)
                for own in elsewhere
                if own.is_decided
            ],
        )

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        tables = stacked([part.tables for part in (self.comparison, self.signature) if part])
        if (
            "driver_groups" in tables
        ):  # a model of noise is steady too. The verdict is final only after Holm's correction
            tables["driver_groups"]["stands_out"] &= self.verdicts[0].answer == "Yes"
        return tables


@dataclass
class Results:
    study: Study
    cohorts: dict[str, Cohort]
    analyses: list[Analysis] = field(default_factory=list)  # the primary endpoint first
    differences: list[str] = field(default_factory=list)  # between training and validation cohorts
    checks: dict[str, CohortChecks] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)  # since the run before
    reviews: dict[str, Findings] = field(default_factory=dict)  # of the cohorts of images that have one

    @property
    def logs(self) -> dict[str, ExtractionLog]:
        """Of the cohorts that were extracted here."""
        return {name: cohort.lesions.log for name, cohort in self.cohorts.items() if cohort.lesions.log}

    @property
    def follow_ups(self) -> dict[str, FollowUp]:
        return {name: cohort.lesions.follow_up for name, cohort in self.cohorts.items() if cohort.lesions.follow_up}

    @cached_property
    def lesions(self) -> dict[str, LesionTable]:
        """By cohort, those of every visit."""
        return {name: of_every_visit(cohort.lesions) for name, cohort in self.cohorts.items()}

    @property
    def readings(self) -> list[str]:
        return [f"Cohort {name!r}: {line}" for name, cohort in self.cohorts.items() for line in cohort.readings]

    @property
    def notices(self) -> list[str]:
        return self.readings + self.warnings

    @property
    def warnings(self) -> list[str]:
        notices = [notice for log in self.logs.values() for notice in log.listing.notices]
        if any(audit.disagreements for log in self.logs.values() for audit in log.audits):
            notices.append("The compiled kernels disagreed with PyRadiomics, so PyRadiomics computed every feature.")
        tables = list(self.lesions.values())
        notices += [warning for findings in self.reviews.values() for warning in findings.warnings]
        notices += outline_warnings([lesions.notes.get(key, []) for lesions in tables for key in lesions.keys])
        notices += self._on_visits()
        failures = [
            analysis.signature.gene_failure
            for analysis in self.analyses
            if analysis.signature and analysis.signature.gene_failure
        ]
        notices += [f"Gene sets were not tested: {failure}." for failure in dict.fromkeys(failures)]
        exclusions = [exclusion for lesions in tables for exclusion in lesions.exclusions]
        if unfinished := sum(exclusion.transient for exclusion in exclusions):
            notices.append(f"{unfinished} exclusions come from failures that may pass. The next run tries them again.")
        if failed := sum(log.failed_controls for log in self.logs.values()):
            notices.append(f"{failed} shuffled or perturbed copies failed. The next run tries them again.")
        return notices + self.differences + [*self._mostly_missing(), *self._unknown_hospitals()]

    def _on_visits(self) -> Iterator[str]:
        yield from filter(None, [link_warning(*self.follow_ups.values())])
        for name, lesions in self.lesions.items():
            alone = {
                key.patient_id
                for key in lesions.keys
                if any(own.code == "only_scan" for own in lesions.notes.get(key, []))
            }
            if alone:
                end = self.study.cohorts[name].select.date
                yield (
                    f"In {name!r}, {len(alone):,} of {len(lesions.patient_ids):,} patients had only one outlined scan, "
                    f"which counted as their {end}."
                )

    def _mostly_missing(self) -> Iterator[str]:
        for name in sorted(self.study.training_cohorts):
            lesions = self.cohorts[name].lesions
            if lost := lesions.mostly_missing():
                notes = Counter(
                    own.text for notes in lesions.notes.values() for own in notes if own.code == "no_region"
                )
                why = "".join(f" In {counted(count, 'lesion')}: “{text}”." for text, count in notes.most_common(1))
                yield (
                    f"Most patients in {name!r} lack {len(lost):,} of its {len(lesions.features):,} features, such as "
                    f"{lost[0]}, so models leave those out.{why}"
                )

    def _unknown_hospitals(self) -> list[str]:
        modelled = {name: own for name, own in self.cohorts.items() if name in self.study.modelled_cohorts and len(own)}
        if not (names := [repr(name) for name, cohort in modelled.items() if not knows_hospitals(cohort)]):
            return []
        return [
            f"Hospitals were not allowed for in {' and '.join(names)}, since neither sites nor scanners are known. "
            "If a cohort's patients come from several, a Yes may reflect only that."
        ]

    def left_out(self, name: str) -> list[Exclusion]:
        """Of a cohort, before any model was fitted."""
        cohort, source = self.cohorts[name], self.study.cohorts[name].source
        is_part_of_collection = isinstance(source, TciaSource) and (source.patients or source.limit)
        reason = "in the clinical table, but the source has no such patient"
        absent = (
            []
            if is_part_of_collection
            else [Exclusion(patient, "", "clinical", reason) for patient in cohort.only_listed]
        )
        return sorted(cohort.lesions.exclusions + absent)

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        in_cohorts = [(name, exclusion) for name in self.cohorts for exclusion in self.left_out(name)]
        for analysis in self.analyses:
            in_cohorts += [(name, e) for name, own in analysis.cohorts.items() for e in own.lesions.exclusions]
            for by_cohort in (part.exclusions for part in (analysis.comparison, analysis.signature) if part):
                in_cohorts += [(name, exclusion) for name, listed in by_cohort.items() for exclusion in listed]
        rows = [(name, e.patient_id, e.lesion, e.stage, e.reason, e.visit) for name, e in dict.fromkeys(in_cohorts)]
        table = pd.DataFrame(rows, columns=[*EXCLUSION_COLUMNS, "visit"], dtype="str")
        return table if self.follow_ups else table[EXCLUSION_COLUMNS]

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
                "patients": _patient_table(self.cohorts[cohort]),
            }
            parts.append({name: labelled(table, cohort=cohort) for name, table in of_checks.items()})
        for cohort, follow_up in self.follow_ups.items():
            over_time = {"links": link_table(follow_up), "response": response_table(follow_up)}
            parts.append({name: labelled(table, cohort=cohort) for name, table in over_time.items()})
        for cohort, findings in self.reviews.items():
            parts.append({name: labelled(table, cohort=cohort) for name, table in findings.tables.items()})
        tables = {name: labelled(table, **table.filter(["cohort"])) for name, table in stacked(parts).items()}
        return {"exclusions": self.exclusions} | tables

    def lesion_table(self) -> pd.DataFrame:
        tables = [labelled(lesions.rows, cohort=name) for name, lesions in self.lesions.items()]
        table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
        own_features = [name for c in self.cohorts.values() for name in c.lesions.own_features if name != MASK_VOLUME]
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
        for analysis in self.analyses:
            files |= {f"models/{analysis.folder}{name}.json": file for name, file in self._model_files(analysis)}
        return files

    def _model_files(self, analysis: Analysis) -> Iterator[tuple[str, bytes]]:
        from lesionwise.models.file import ModelFile

        if comparison := analysis.comparison:
            cohort, models = analysis.trained_in().without_holdout(), comparison.models
            for name, model in models.items():
                judged = "this model" if model is models.get("main") else "its main model, which is not this one"
                file = ModelFile.of(model, cohort, self.study, analysis.evidence(judged))
                yield name, file.to_json()
                for other, local in comparison.recalibrated.items() if name == "main" else ():
                    yield recalibrated_name(other), file.recalibrated(local, analysis.cohorts[other]).to_json()
        if analysis.signature and (signature := analysis.signature.model):
            cohort, evidence = analysis.trained_in(signature=True), analysis.evidence("this model", signature=True)
            yield "signature", ModelFile.of(signature, cohort.without_holdout(), self.study, evidence).to_json()


def recalibrated_name(cohort: str) -> str:
    """A cohort's name may hold what a path cannot."""
    plain = re.sub(r"[^\w &()+-]", "_", cohort)[:60]
    return f"main-{plain}" if plain == cohort else f"main-{plain}-{digest(cohort)[:6]}"


def _patient_table(cohort: Cohort) -> pd.DataFrame:
    """How the clinical table was read, for each patient in the results."""
    burden, tables = cohort.lesions.burden(), []
    endpoints = {name: endpoint.table for name, endpoint in cohort.clinical.endpoints.items()}
    for name, outcomes in (endpoints or {"": burden[[]]}).items():
        table = outcomes.reindex(columns=["time", "event"]).rename(columns={"time": "time_days"})
        table = table.astype({"event": "Int64"}).join(burden).join(outcomes.filter(["competing"]).astype("Int64"))
        tables.append(labelled(table, endpoint=name))
    return pd.concat(tables).rename_axis("patient_id").reset_index()
