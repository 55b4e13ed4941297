"""Taking a model file to new patients."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.cohorts.feature_table import lesions_in
from lesionwise.cohorts.lesions import LesionTable
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.collection import Extracted
from lesionwise.features.kinds import scan_kinds
from lesionwise.features.names import feature_columns, volume_column
from lesionwise.pooling.patients import Patients
from lesionwise.study import TableFormat
from lesionwise.support.arrays import Array
from lesionwise.support.locations import resolve
from lesionwise.survival.combat import batch_names
from lesionwise.survival.model import ModelFile
from lesionwise.survival.scoring import no_scores, score_patients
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
    """Score patients with a model.

    Parameters
    ----------
    file
        A model, from `load_model`.
    lesions
        One row a lesion, with `patient_id` and the model's features, as `extract` gives them.
    batch
        For a model with ComBat, everyone's site or scanner. Without it, a column named as `file.batch` is used.

    Returns
    -------
    scores : pandas.DataFrame
        One row a patient: risk, predicted survival and risk group.
    not_scored : dict
        The reason for each patient who has no row.

    Raises
    ------
    InputError
        If a feature that the model needs is not a column.

    Examples
    --------
    >>> scores, not_scored = lesionwise.predict(model, lesions)
    """
    patients, other_kinds = patients_for(file, lesions, batch)
    scores, refused = score_patients(file.model, patients)
    return scores, other_kinds | refused


def patients_for(file: ModelFile, lesions: pd.DataFrame, batch: str | None) -> tuple[Patients, dict[str, str]]:
    """The patients as the model reads them, and the reason for leaving out any with another kind of scan."""
    if not isinstance(file, ModelFile) or not isinstance(lesions, pd.DataFrame):
        raise InputError("give a model, as from `load_model`, and then a DataFrame of lesions")
    needed = file.model.lesion_features
    if absent := [name for name in needed if name not in lesions]:
        raise InputError(f"the input lacks {len(absent)} of the model's features: {some(absent)}")
    # The other features show which lesions have any, as they did in training.
    features = list(dict.fromkeys([*feature_columns(lesions.columns), *needed]))
    table = LesionTable.of(lesions, file.rules.labels, file.model.seed, features, volume_column(needed, "the model"))
    patients = Patients.all_in(table)
    if file.batch:
        patients = replace(patients, batches=_batches(file, lesions, patients, batch))
    other_kinds = {
        str(patient): f"the scan is {kind}, and the model was trained on {' and '.join(file.modalities)}"
        for patient, kind in zip(lesions["patient_id"], scan_kinds(lesions), strict=True)
        if kind and file.modalities and kind not in file.modalities
    }
    return patients[~np.isin(patients.ids, list(other_kinds))], other_kinds


def _batches(file: ModelFile, lesions: pd.DataFrame, patients: Patients, batch: str | None) -> Array:
    if batch:
        return batch_names(pd.Series(batch, patients.ids))
    if file.batch not in lesions:
        raise InputError(
            f"the model harmonises by {file.batch}: give --batch, one of {some(file.model.combat)}, or a "
            f"`{file.batch}` column"
        )
    return batch_names(lesions[file.batch].groupby(lesions["patient_id"].astype(str)).first()[patients.ids])


def predict_extracted(file: ModelFile, extracted: Extracted, batch: str | None) -> tuple[pd.DataFrame, list[Exclusion]]:
    """Also accounts for what extraction left out."""
    scores, refused = (
        predict(file, extracted.lesions, batch=batch) if len(extracted.lesions) else (no_scores(file.model), {})
    )
    left_out = pd.Series([e.patient_id for e in extracted.exclusions if e.lesion], dtype="str").value_counts()
    scores["lesions_left_out"] = left_out.reindex(scores["patient_id"], fill_value=0).to_numpy()
    unscored = [Exclusion(patient, "", "model", reason) for patient, reason in refused.items()]
    return scores, sorted([*extracted.exclusions, *unscored])
