"""The tables that `predict` takes, read as the model's own were in training."""

from dataclasses import replace

import pandas as pd

from lesionwise.cohort.clinical import gather_rows
from lesionwise.cohort.feature_table import lesions_in
from lesionwise.cohort.lesions import MASK_VOLUME
from lesionwise.cohort.own_features import read_joined
from lesionwise.errors import InputError
from lesionwise.features.collection import Extracted
from lesionwise.features.names import canonical
from lesionwise.models.file import ModelFile
from lesionwise.study.sections import TableFormat, parse_section
from lesionwise.study.sources import JoinedFeatures
from lesionwise.support.locations import resolve
from lesionwise.tables.ids import match_ids, patient_key
from lesionwise.tables.reading import Table, read_table
from lesionwise.tables.values import measurements


def read_lesions(
    file: ModelFile,
    location: str,
    patient: str | None = None,
    lesion: str | None = None,
    table_format: TableFormat | None = None,
) -> Extracted:
    """A feature table. Its columns are those named, else as in training, else `patient_id` and `lesion`."""
    patient_columns = [patient] if patient else [file.patient_column, "patient_id"]
    table, patient = _read(location, patient_columns, table_format or TableFormat(), file.missing_values)
    lesion = lesion or next(filter(table.has, filter(None, (file.lesion_column, "lesion"))), None)
    own_features = [
        name for name in file.model.needed_features if name != MASK_VOLUME and table.has(name) and not canonical(name)
    ]
    volume = file.volume if file.volume and (table.has(file.volume.column) or not table.has(MASK_VOLUME)) else None
    lesions, exclusions = lesions_in(table, patient, lesion, file.rules, own_features, volume)
    if file.batch and table.has(file.batch):
        batches = table.values(file.batch).groupby(table.text(patient).map(patient_key)).first()
        lesions = lesions.join(lesions["patient_id"].map(patient_key).map(batches).rename(file.batch))
    return Extracted(lesions, exclusions)


def read_covariates(
    file: ModelFile, location: str, patient_ids: list[str], patient: str | None, table_format: TableFormat
) -> pd.DataFrame:
    """One row for each of these patients whom the table lists."""
    trained, levels = file.clinical, file.model.covariates
    if not trained:
        raise InputError("--clinical is for a model with covariates, and this one has none")
    columns = list(filter(None, (patient, trained.patient, file.patient_column, "patient_id")))
    table, patient = _read(location, columns, table_format, trained.missing_values)
    former = {new: old for old, new in trained.rename.items() if not table.has(new)}
    titles = {name: former.get(name, name) for name in levels}
    table = gather_rows(table, patient, list(titles.values()))
    frame = pd.DataFrame(
        {name: table.values(title) if levels[name] else measurements(table, title) for name, title in titles.items()}
    )
    keys = table.text(patient).map(patient_key)
    frame = frame.assign(patient_id=keys)[keys != ""].drop_duplicates()
    repeated = keys.isin(frame["patient_id"][frame["patient_id"].duplicated()])
    table.refuse(patient, repeated, "a patient is listed twice with different values")
    listed_as = match_ids(patient_ids, frame["patient_id"].tolist(), table.location)
    return frame.set_index("patient_id").loc[list(listed_as.values())].set_axis(pd.Index(listed_as, name="patient_id"))


def with_joined(file: ModelFile, extracted: Extracted, location: str) -> Extracted:
    if not file.join:
        raise InputError("--join is for a model that was trained with a joined table of features")
    joined, _ = read_joined(
        parse_section(JoinedFeatures, file.join.model_dump(exclude_none=True, exclude={"rename"}) | {"table": location})
    )
    return replace(extracted, lesions=joined.added_to(extracted.lesions))


def _read(location: str, patient_columns: list[str], given: TableFormat, trained_marks: list[str]) -> tuple[Table, str]:
    """The table, and the first of these columns that it has."""
    table_format = given.model_copy(update={"missing_values": [*given.missing_values, *trained_marks]})
    table = read_table(resolve(location), patient_columns, table_format, any_of=True)
    return table, next(filter(table.has, patient_columns))
