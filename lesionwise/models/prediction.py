"""Taking a model file to new patients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.cohort.endpoints import by_patient
from lesionwise.cohort.lesions import MASK_VOLUME, LesionTable, volume_among, with_own, with_volume
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.collection import Extracted
from lesionwise.features.kinds import scan_kinds
from lesionwise.models.combat import batch_names
from lesionwise.models.file import ModelFile
from lesionwise.models.scoring import no_scores, score_patients
from lesionwise.models.unsaved import UnsavedModel
from lesionwise.pooling.patients import Patients
from lesionwise.support.arrays import Array
from lesionwise.tables.values import as_codes

Model = ModelFile | UnsavedModel


def predict(
    file: Model, lesions: pd.DataFrame, *, clinical: pd.DataFrame | None = None, batch: str | None = None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Score patients with a model.

    Parameters
    ----------
    file
        A model, from `fit` or `load_model`.
    lesions
        One row a lesion, with `patient_id` and the model's features, as `extract` gives them.
    clinical
        For a model with covariates, one row a patient: `patient_id` and those columns. Without it, they must be
        columns of `lesions`.
    batch
        For a model with ComBat, everyone's site or scanner. Without it, a column named as `file.batch` is used.

    Returns
    -------
    scores : pandas.DataFrame
        One row a patient: risk, risk group, and predicted survival, incidence or probability.
    not_scored : dict
        The reason for each patient who has no row.

    Raises
    ------
    InputError
        If a feature or covariate that the model needs is not a column.

    Examples
    --------
    >>> scores, not_scored = lesionwise.predict(model, lesions)
    """
    patients, other_kinds = patients_for(file, lesions, clinical, batch)
    scores, refused = score(file, patients)
    return scores, other_kinds | refused


def score(file: Model, patients: Patients) -> tuple[pd.DataFrame, dict[str, str]]:
    return score_patients(file.model, patients) if isinstance(file, ModelFile) else file.model.score(patients)


def patients_for(
    file: Model, lesions: pd.DataFrame, clinical: pd.DataFrame | None, batch: str | None
) -> tuple[Patients, dict[str, str]]:
    """The patients as the model reads them, and the reason for leaving out any with another kind of scan."""
    if not isinstance(file, Model) or not isinstance(lesions, pd.DataFrame):
        raise InputError("give a model, as from `fit` or `load_model`, and then a DataFrame of lesions")
    if file.volume and (file.volume.column in lesions or MASK_VOLUME not in lesions):
        lesions = with_volume(lesions, file.volume)
    needed = file.model.needed_features
    if absent := [name for name in needed if name not in lesions]:
        raise InputError(f"the input lacks {len(absent)} of the model's features: {some(absent)}")
    # The other features show which lesions have any, as they did in training.
    features = with_own(lesions.columns, needed)
    table = LesionTable.of(lesions, file.rules.labels, file.model.seed, features, volume_among(needed, "the model"))
    patients = Patients.all_in(table)
    if levels := file.model.covariates:
        columns = _covariate_columns(lesions, clinical, list(levels)).reindex(patients.ids)
        patients = replace(patients, covariates={name: _as_trained(columns[name], levels[name]) for name in levels})
    if isinstance(file, ModelFile) and file.batch:
        patients = replace(patients, batches=_batches(file, lesions, patients, batch))
    other_kinds = {
        str(patient): f"the scan is {kind}, and the model was trained on {' and '.join(file.modalities)}"
        for patient, kind in zip(lesions["patient_id"], scan_kinds(lesions), strict=True)
        if kind and file.modalities and kind not in file.modalities
    }
    return patients[~np.isin(patients.ids, list(other_kinds))], other_kinds


def _covariate_columns(lesions: pd.DataFrame, clinical: pd.DataFrame | None, names: Sequence[str]) -> pd.DataFrame:
    if clinical is not None:
        return by_patient(clinical, "clinical data", names)
    if absent := [name for name in names if name not in lesions]:
        raise InputError(f"the model needs the covariates {some(absent)}: give a table of them as `clinical`")
    grouped = lesions[list(names)].groupby(lesions["patient_id"].astype(str))
    counts = grouped.nunique().max(axis=1)
    if len(mixed := counts[counts > 1]):
        raise InputError(f"the lesions of {some(mixed.index)} differ in a covariate")
    return grouped.first()


def _as_trained(column: pd.Series, levels: list[str] | None) -> Array:
    """Numbers, or each category under the model's own spelling."""
    if levels is None:
        numbers = pd.to_numeric(column, errors="coerce")
        if len(words := column[numbers.isna() & column.notna()]):
            raise InputError(
                f"the covariate {column.name!r} is a number in the model, and holds {some(words.unique())}"
            )
        return np.asarray(numbers.to_numpy(float, na_value=np.nan))
    spelt = {code.removesuffix("."): level for code, level in zip(as_codes(levels), levels, strict=True)}
    written = column.astype("str").fillna("").tolist()
    codes = [code.removesuffix(".") for code in as_codes(written)]
    as_trained = [text if text in levels else spelt.get(code, text) for text, code in zip(written, codes, strict=True)]
    return np.array([level or None for level in as_trained], object)


def _batches(file: ModelFile, lesions: pd.DataFrame, patients: Patients, batch: str | None) -> Array:
    if batch:
        return batch_names(pd.Series(batch, patients.ids))
    if file.batch not in lesions:
        raise InputError(
            f"the model harmonises by {file.batch}: give --batch, one of {some(file.model.combat)}, or a "
            f"`{file.batch}` column"
        )
    return batch_names(lesions[file.batch].groupby(lesions["patient_id"].astype(str)).first()[patients.ids])


def predict_extracted(
    file: ModelFile, extracted: Extracted, clinical: pd.DataFrame | None, batch: str | None
) -> tuple[pd.DataFrame, list[Exclusion]]:
    """Also accounts for what extraction left out."""
    scores = no_scores(file.model.predicts)
    refused: dict[str, str] = {}
    if len(extracted.lesions):
        scores, refused = predict(file, extracted.lesions, clinical=clinical, batch=batch)
    left_out = pd.Series([e.patient_id for e in extracted.exclusions if e.lesion], dtype="str").value_counts()
    scores["lesions_left_out"] = left_out.reindex(scores["patient_id"], fill_value=0).to_numpy()
    unscored = [Exclusion(patient, "", "model", reason) for patient, reason in refused.items()]
    return scores, sorted([*extracted.exclusions, *unscored])
