"""Taking a model file to new patients."""

from dataclasses import replace

import pandas as pd

from lesionwise.cohorts.feature_table import lesions_in
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.collection import Extracted
from lesionwise.features.kinds import scan_kinds
from lesionwise.pooling.patients import Patients
from lesionwise.study import TableFormat
from lesionwise.support.locations import resolve
from lesionwise.survival.combat import batch_names
from lesionwise.survival.model import ModelFile
from lesionwise.survival.scoring import COLUMNS, score_patients
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import read_table


def read_lesions(
    file: ModelFile,
    location: str,
    patient: str | None = None,
    lesion: str | None = None,
    table_format: TableFormat | None = None,
) -> Extracted:
    """A feature table. Its columns are those named, else as in training, else `patient_id` and `lesion`."""
    keys = (table_format or TableFormat()).model_dump()
    keys["missing_values"] += file.missing_values
    patient_columns = [patient] if patient else [file.patient_column, "patient_id"]
    table = read_table(resolve(location), patient_columns, TableFormat(**keys), any_of=True)
    patient = next(filter(table.has, patient_columns))
    lesion = lesion or next(filter(table.has, filter(None, (file.lesion_column, "lesion"))), None)
    lesions, exclusions = lesions_in(table, patient, lesion, file.rules)
    if file.batch and table.has(file.batch):
        batches = table.values(file.batch).groupby(table.text(patient).map(patient_key)).first()
        lesions = lesions.join(lesions["patient_id"].map(patient_key).map(batches).rename(file.batch))
    return Extracted(lesions, exclusions)


def predict(file: ModelFile, lesions: pd.DataFrame, *, batch: str | None = None) -> tuple[pd.DataFrame, dict[str, str]]:
    """Scores from one row a lesion, and the reason for each patient who has none.

    A model with ComBat needs each patient's batch: `batch` for all, or a column named as `file.batch`.
    """
    if absent := [name for name in file.model.lesion_features if name not in lesions]:
        raise InputError(f"the input lacks {len(absent)} of the model's features: {some(absent)}")
    unscored = {
        patient: f"the scan is {kind}, and the model was trained on {' and '.join(file.modalities)}"
        for patient, kind in zip(lesions["patient_id"], scan_kinds(lesions), strict=True)
        if kind and file.modalities and kind not in file.modalities
    }
    lesions = lesions[~lesions["patient_id"].isin(unscored)]
    if lesions.empty:
        return pd.DataFrame(columns=COLUMNS), unscored
    patients = Patients.of(
        lesions.filter(["patient_id", "lesion", "roi", *file.model.lesion_features]),
        file.rules.labels,
        file.model.seed,
    )
    if file.batch:
        if not (batch or file.batch in lesions):
            raise InputError(
                f"the model harmonises by {file.batch}: give --batch, one of {some(file.model.combat)}, or a "
                f"`{file.batch}` column"
            )
        given = (
            pd.Series(batch, patients.ids)
            if batch
            else lesions[file.batch].groupby(lesions["patient_id"].astype(str)).first()
        )
        patients = replace(patients, batches=batch_names(given[patients.ids]))
    scores, refused = score_patients(file.model, patients)
    return scores, unscored | refused


def predict_extracted(file: ModelFile, extracted: Extracted, batch: str | None) -> tuple[pd.DataFrame, list[Exclusion]]:
    """Also accounts for what extraction left out. A lesion lost to a passing failure withholds the score."""
    exclusions = list(extracted.exclusions)
    unscored = {
        e.patient_id: f"its lesion {e.lesion} may be readable another time"
        for e in exclusions
        if e.transient and e.lesion
    }
    lesions = extracted.lesions[~extracted.lesions["patient_id"].isin(unscored)]
    scores, refused = predict(file, lesions, batch=batch) if len(lesions) else (pd.DataFrame(columns=COLUMNS), {})
    lost = pd.Series([e.patient_id for e in exclusions if e.lesion], dtype="str").value_counts()
    scores["lesions_left_out"] = lost.reindex(scores["patient_id"], fill_value=0).to_numpy()
    return scores, sorted(
        exclusions + [Exclusion(patient, "", "model", reason) for patient, reason in (unscored | refused).items()]
    )
