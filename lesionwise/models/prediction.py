"""Taking a model to new patients: their tables are read, and they are admitted, as its own were."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.clinical import Clinical, gather_rows, read_site, recoded
from lesionwise.cohort.from_table import EACH_ROW, lesions_in
from lesionwise.cohort.landmark import at_landmark
from lesionwise.cohort.lesions import CHANGE, MASK_VOLUME, LesionTable, beyond_volume, volume_among
from lesionwise.cohort.visits import link_warning
from lesionwise.errors import Exclusion, InputError, counted, some
from lesionwise.features.names import canonical
from lesionwise.models.calibration import NO_SIGNAL
from lesionwise.models.explanation import explanation
from lesionwise.models.file import ModelFile, SideTable
from lesionwise.models.scoring import score_patients
from lesionwise.pooling.patients import Patients
from lesionwise.support.arrays import Array
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import NO_MAP, IdMap
from lesionwise.tables.reading import Table
from lesionwise.tables.values import measurements


@dataclass(frozen=True)
class Scored:
    scores: pd.DataFrame
    patients: Patients  # those who have a score
    sites: list[str]
    exclusions: list[Exclusion]
    cautions: list[str]

    @property
    def not_scored(self) -> dict[str, str]:
        scored = set(self.scores["patient_id"])
        return {e.patient_id: e.reason for e in self.exclusions if e.patient_id and e.patient_id not in scored}


def lesions_for(file: ModelFile, table: Table, patient: str, lesion: str | None = None) -> LesionTable:
    """With no column of lesions, a patient may have several rows only if the model takes them all."""
    lesion = lesion or next(filter(table.has, filter(None, (file.lesion_column, "lesion"))), None)
    if not lesion and file.lesion_column and (file.rules.rois == ".*" or table.has("roi")):
        lesion = EACH_ROW
    measured = dict.fromkeys(
        name.removeprefix(CHANGE) if file.landmark else name for name in file.model.needed_features
    )
    needed = [name for name in measured if name != MASK_VOLUME and table.has(name)]
    volume = file.volume if file.volume and (table.has(file.volume.column) or not table.has(MASK_VOLUME)) else None
    visits = file.visit_keys.found_in(table)
    visits = visits if file.rules.visits else replace(visits, day=None)
    return lesions_in(table, patient, lesion, [name for name in needed if canonical(name) != name], volume, visits)


def clinical_for(
    file: ModelFile, table: Table, patient: str, site: str | None, *, with_outcomes: bool = False
) -> Clinical:
    """The model's covariates, any column of sites, and perhaps a notebook's outcomes."""
    table = _as_in_training(file, table, patient)
    columns = {
        name: table.values(title) if file.model.covariates[name] else measurements(table, title)
        for name, title in _titles(file, table).items()
    }
    clinical = Clinical.blank(table.cells.index, table.location)
    clinical = replace(clinical, covariates=pd.DataFrame(columns, table.cells.index))
    if with_outcomes:
        clinical = clinical.with_outcomes_in(table)
    if column := site_column(file, table, site):
        clinical = replace(clinical, site=read_site(table, column))
    return clinical.by_patient(table, patient)


def site_column(file: ModelFile, table: Table, site: str | None) -> str | None:
    """`site` may name a column. Without it, a model that knows sites looks for its own column."""
    titles = [site] if site else [file.site, "site"] if file.site else []
    return next(filter(table.has, titles), None)


def _as_in_training(file: ModelFile, table: Table, patient: str) -> Table:
    """A table of covariates, with the training table's codes and marks."""
    titles, trained = _titles(file, table), file.clinical or SideTable(patient=patient)
    if absent := [name for name, title in titles.items() if not table.has(title)]:
        raise InputError(f"the model needs the covariates {some(absent)}, which are not in {table.location}")
    marks = table.format.model_copy(update={"missing_values": [*table.format.missing_values, *trained.missing_values]})
    recode = {column: codes for column, codes in trained.recode.items() if table.has(column)}
    return gather_rows(recoded(replace(table, format=marks), recode), patient, list(titles.values()))


def _titles(file: ModelFile, table: Table) -> dict[str, str]:
    """Each covariate's column, under the model's name for it or the training table's."""
    former = {new: old for old, new in file.clinical.rename.items() if not table.has(new)} if file.clinical else {}
    return {name: former.get(name, name) for name in file.model.covariates}


def admit(file: ModelFile, lesions: LesionTable, clinical: Clinical | None, id_map: IdMap = NO_MAP) -> Cohort:
    """Raises InputError if the model may score nobody in this table."""
    cohort = Cohort.of(lesions, clinical, file.rules, id_map=id_map, scored_by=[file.training])
    if cohort.refusal:
        raise InputError(f"{lesions.source}: {cohort.refusal}")
    cohort = at_landmark(cohort, file.landmark, is_timed=file.model.predicts != "probability")
    # As in training, either of PyRadiomics' volumes will do for the lesion's size.
    present = {*lesions.rows, *cohort.lesions.rows, volume_among(file.model.needed_features, "the model")}
    absent = [name for name in file.model.needed_features if name not in present]
    if len(cohort) and absent:
        raise InputError(
            f"the input lacks {len(absent)} of the model's features: {some(absent)}. Extract with the training table's "
            "parameter file, or fit on the columns that both tables have"
        )
    return cohort


def score(file: ModelFile, cohort: Cohort, batch: str | None = None, site: str | None = None) -> Scored:
    """`site` is everyone's, unless it named the column that the cohort's sites came from."""
    model, lesions = file.model, cohort.lesions
    site = None if site == cohort.clinical.site.name else site
    if file.batch == "site":
        site = batch = site or batch
    absent = [name for name in model.needed_features if name not in lesions.rows]  # as they may be, if nobody has them
    lesions = replace(lesions, rows=lesions.rows.reindex(columns=[*lesions.rows, *absent]))
    # The other features show which lesions have any, as they did in training.
    features = list(dict.fromkeys([*model.needed_features, *beyond_volume(lesions.features)]))
    patients = Patients.of(replace(cohort, lesions=lesions), features, model.seed, model.covariates)
    if file.batch:
        if not batch and len(cohort) and not cohort.batches(file.batch).any():
            raise InputError(
                f"the model harmonises by {file.batch}: give --batch, one of {some(model.combat)}, or a "
                f"`{file.batch}` column"
            )
        batches = pd.Series(fold(batch), patients.ids) if batch else cohort.batches(file.batch)
        patients = replace(patients, batches=batches[patients.ids].to_numpy(object))
    sites = np.full(len(patients), site, object) if site else cohort.batches("site")[patients.ids].to_numpy(object)
    scores, refused = score_patients(model, patients, sites)
    left_out = Counter(exclusion.patient_id for exclusion in lesions.exclusions if exclusion.lesion)
    scores["lesions_left_out"] = [left_out[patient] for patient in scores["patient_id"]]
    exclusions = [*lesions.exclusions, *(Exclusion(patient, "", "model", why) for patient, why in refused.items())]
    kept = ~np.isin(patients.ids, list(refused))
    cautions = list(_cautions(file, cohort, sites[kept]))
    return Scored(scores, patients[kept], sites[kept].tolist(), sorted(exclusions), cautions)


def explained(file: ModelFile, scored: Scored) -> pd.DataFrame:
    """The rows of scores.explained.csv."""
    if file.model.own_learner:
        raise InputError("only a linear model's risk is a sum of contributions")
    return explanation(file.model, scored.patients, scored.sites)


def _cautions(file: ModelFile, cohort: Cohort, sites: Array) -> Iterator[str]:
    lesions = cohort.lesions
    if cohort.rules.rois != ".*" and not lesions.has_names:
        yield f"The table does not name its lesions, so each is taken to match '{cohort.rules.rois}'."
    if cohort.has_endpoint and not (file.trained_on and file.trained_on.features):
        yield "This model cannot recognise its training patients. Check that none of them is in this table."
    records = {"the model's training table": file.training.recipe, "this table": lesions.recipe}
    if len(lesions) and (unknown := [name for name, recipe in records.items() if not recipe]):
        yield f"The extraction settings of {' and of '.join(unknown)} are not recorded. Check that they are alike."
    if (known := file.model.site_thresholds) and (others := sum(fold(site) not in known for site in sites)):
        yield (
            f"The model knows the sites {some(known)}. It gives the mean of their chances to "
            f"{counted(others, 'patient')} from none of them, or whose site was not given."
        )
    if file.landmark and file.model.predicts != "probability":
        day = file.rules.visits[file.landmark].last_day
        yield f"Chances run from the landmark on day {day:g}, for a patient who is free of the event on that day."
    if file.landmark and (doubts := link_warning(lesions.follow_up)):
        yield doubts
    if file.evidence and not any(own.verdict in ("Yes", "In part") for own in file.evidence.verdicts):
        yield "No verdict of its study was a Yes, so this model's scores may tell no more than tumour size."
    if not file.model.calibration_slope:
        yield NO_SIGNAL
    if file.synthetic:
        yield "This model was trained on synthetic data."
