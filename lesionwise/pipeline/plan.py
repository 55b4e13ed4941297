"""Everything about a study that can be checked before any server starts or any pixel is read."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd

from lesionwise import __version__
from lesionwise.cohorts.clinical import read_clinical
from lesionwise.cohorts.feature_table import read_features
from lesionwise.cohorts.follow_up import refuse_one_sided
from lesionwise.errors import InputError, some
from lesionwise.features.collection import Extracted
from lesionwise.features.names import canonical, feature_columns, volume_column
from lesionwise.features.parameters import Parameters, load_parameters
from lesionwise.features.records import Extraction
from lesionwise.sources.folder import list_folder
from lesionwise.sources.index import Spread
from lesionwise.sources.patient import Listing
from lesionwise.sources.samplesheet import list_samplesheet
from lesionwise.sources.tcia import list_tcia
from lesionwise.store import EXTRACTOR_VERSION, READER_VERSION, Store
from lesionwise.study import Cohort, DicomSource, FeatureSource, SamplesheetSource, Study, TciaSource
from lesionwise.support.hashing import digest
from lesionwise.tables.ids import IdMap, match_ids, read_id_map, same_patients
from lesionwise.tables.reading import Table

if TYPE_CHECKING:
    from lesionwise.signature.genes import Genes


@dataclass(frozen=True)
class CohortPlan:
    """A cohort of images has an `extraction` to do; one from a table is `extracted` already."""

    listing: Listing
    extraction: Extraction | None
    extracted: Extracted | None
    clinical: pd.DataFrame | None
    patient_ids: list[str]
    features: list[str]
    hashes: dict[str, str]
    listed_as: dict[str, str] = field(default_factory=dict)  # each patient's ID in the clinical table


@dataclass(frozen=True)
class Plan:
    study: Study
    parameters: Parameters | None
    cohorts: dict[str, CohortPlan] = field(default_factory=dict)
    genes: "Genes | None" = None

    @property
    def input_hashes(self) -> dict[str, str]:
        hashes = {
            f"{name}/{part}": value for name, cohort in self.cohorts.items() for part, value in cohort.hashes.items()
        }
        hashes |= {"expression": self.genes.sha256} if self.genes else {}
        settings = [(own.parameters, own.images) for cohort in self.cohorts.values() if (own := cohort.extraction)]
        return hashes | {"settings": digest(__version__, READER_VERSION, EXTRACTOR_VERSION, self.study, settings)}


def make_plan(study: Study, store: Store | None = None, *, remember: bool = True, spread: Spread = map) -> Plan:
    """Raises InputError for any mistake that can be known now. With `remember`, headers are cached."""
    if study.aggregation or study.signature:
        from lesionwise.aggregation.design import check_pooling

        check_pooling(study)
    extractions = _extractions(study)
    holdouts = {study.aggregation.cohort: study.aggregation.holdout} if study.aggregation else {}
    # Tables first, since a wrong column should not wait for a folder of headers.
    tables = {name: read_clinical(c.clinical, holdouts.get(name)) for name, c in study.cohorts.items() if c.clinical}
    cohorts = {}
    for name, spec in study.cohorts.items():
        id_map = read_id_map(spec.id_map)
        if isinstance(spec.source, FeatureSource):
            cohort = _from_table(name, spec, spec.source)
        else:
            extraction = extractions[name]
            listing = list_source(spec.source, extraction, id_map, store, remember=remember, spread=spread)
            names = extraction.feature_names(spec.select.modality or listing.modality, study.extraction or "the preset")
            ids = sorted(
                {*(p.patient_id for p in listing.patients), *(e.patient_id for e in listing.exclusions)} - {""}
            )
            hashes = {"images": digest([(p.patient_id, p.fingerprint) for p in listing.patients], listing.exclusions)}
            cohort = CohortPlan(listing, extraction, None, None, ids, names, hashes)
        if spec.id_map:
            cohort = replace(cohort, hashes=cohort.hashes | {"id_map": id_map.sha256})
        if name in tables:
            clinical, table = tables[name]
            clinical = clinical.set_axis(id_map.respell(clinical.index.tolist(), cohort.patient_ids))
            listed_as = match_ids(cohort.patient_ids, clinical.index.tolist(), table.location)
            outcomes = clinical.loc[list(listed_as.values())]
            assert spec.clinical
            refuse_one_sided(table, spec.clinical, outcomes)
            if name in study.modelled_cohorts and not (outcomes["time"].notna() & (outcomes["event"] == 1)).any():
                raise InputError(
                    f"{table.location}: of cohort {name!r}'s {len(outcomes)} listed patients, "
                    f"{outcomes['time'].count()} have a follow-up time, and none of those has an event"
                )
            cohort = replace(
                cohort,
                listing=replace(cohort.listing, notices=[*cohort.listing.notices, *_notices(name, table)]),
                clinical=clinical,
                listed_as=listed_as,
                hashes=cohort.hashes | {"clinical": table.sha256},
            )
        if name in study.modelled_cohorts:
            volume_column(cohort.features, f"the extraction for cohort {name!r}")
        cohorts[name] = cohort
    imaged = [(cohort.extraction, cohort.listing.modality) for cohort in cohorts.values() if cohort.extraction]
    first = next((own.settings(next(iter(own.images), ""), modality) for own, modality in imaged), {})
    plan = Plan(study, next(iter(first.values()), None), cohorts)
    return _with_signature(plan) if study.signature else plan


def list_source(
    source: DicomSource | SamplesheetSource | TciaSource,
    extraction: Extraction,
    id_map: IdMap,
    store: Store | None,
    *,
    remember: bool,
    spread: Spread,
) -> Listing:
    if isinstance(source, DicomSource):
        from_folders = source.patient_ids == "folder"
        return list_folder(
            source.dicom,
            extraction.rules,
            store,
            remember=remember,
            spread=spread,
            ids_from_folders=from_folders,
            id_map=id_map,
        )
    if isinstance(source, TciaSource):
        return list_tcia(source)
    return list_samplesheet(source.samplesheet, extraction.rules, extraction.label_choice)


def _notices(cohort: str, table: Table) -> list[str]:
    return [f"Cohort {cohort!r}: {notice}" for notice in table.notices]


def _from_table(name: str, spec: Cohort, source: FeatureSource) -> CohortPlan:
    lesions, exclusions, table = read_features(source, spec.rules)
    rows = pd.util.hash_pandas_object(lesions, index=False).groupby(lesions["patient_id"])
    extracted = Extracted(lesions, exclusions, contents={patient: digest(sorted(own))[:16] for patient, own in rows})
    ids = sorted({*lesions["patient_id"], *(exclusion.patient_id for exclusion in exclusions)})
    return CohortPlan(
        Listing([], 0, notices=_notices(name, table)),
        None,
        extracted,
        None,
        ids,
        feature_columns(lesions.columns),
        {"features": table.sha256},
    )


def _extractions(study: Study) -> dict[str, Extraction]:
    """For each cohort of images. Controls are extracted only for those that a model will use them on."""
    imaged = {name: cohort for name, cohort in study.cohorts.items() if cohort.has_images}
    given = load_parameters(study.extraction) if study.extraction and imaged else None
    extractions = {}
    for name, cohort in imaged.items():
        by_image = {image: load_parameters(own.extraction) for image, own in cohort.images.items() if own.extraction}
        extractions[name] = replace(
            Extraction.of(cohort.rules, given, by_image),
            engine=study.engine,
            seed=study.seed,
            shuffles=study.checks.negative_control and name in study.modelled_cohorts,
            perturbations=study.checks.perturbations if name in study.training_cohorts else 0,
        )
    for (name, own), (other_name, other) in combinations(extractions.items(), 2):
        if unlike := [image for image in own.images if other.images.get(image, own.images[image]) != own.images[image]]:
            raise InputError(
                f"cohorts {name!r} and {other_name!r} extract the image {unlike[0]} with different settings, so one "
                "feature's name would stand for two things. Give them the same `extraction`, or different names"
            )
    return extractions


def _with_signature(plan: Plan) -> Plan:
    spec = plan.study.signature
    assert spec
    _refuse_shared_patients(plan)
    features = spec.features and list(dict.fromkeys(canonical(name) or name for name in spec.features))
    scored = [spec.train, *spec.validation, *([spec.expression.cohort] if spec.expression else [])]
    for name in scored:
        if absent := [feature for feature in features or () if feature not in plan.cohorts[name].features]:
            raise InputError(f"signature.features: cohort {name!r} does not have {some(absent)}")
        volume = volume_column(plan.cohorts[spec.train].features, spec.train)
        if name in spec.validation and volume not in plan.cohorts[name].features:
            raise InputError(f"cohort {name!r} lacks {volume}, by which the training cohort's lesions are sized")
    stages = {len(clinical.stage) for name in scored if (clinical := plan.study.cohorts[name].clinical)}
    if len(stages - {0}) > 1:
        raise InputError("every cohort that has `clinical.stage` must list as many columns, in the same order")
    genes = None
    if spec.expression:
        from lesionwise.signature.genes import read_genes

        genes = read_genes(spec.expression, plan.cohorts[spec.expression.cohort].patient_ids)
    study = plan.study.model_copy(update={"signature": spec.model_copy(update={"features": features})})
    return replace(plan, study=study, genes=genes)


def _refuse_shared_patients(plan: Plan) -> None:
    """Stability cohorts choose features, so they are training data too."""
    spec = plan.study.signature
    assert spec
    for teacher in filter(None, (spec.train, spec.stability.test_retest, spec.stability.delineation)):
        for name in spec.validation:
            if shared := list(same_patients(plan.cohorts[name].patient_ids, plan.cohorts[teacher].patient_ids)):
                raise InputError(
                    f"{some(shared, 5)} are in both {teacher!r} and the validation cohort {name!r}. "
                    "Remove them from one, or if they are different people give them different IDs"
                )
