"""Everything about a study that can be checked before any server starts or any pixel is read."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd

from lesionwise.cohort.clinical import columns_of, read_clinical
from lesionwise.cohort.endpoints import outcome_columns
from lesionwise.cohort.feature_table import SETTINGS, read_features
from lesionwise.cohort.follow_up import refuse_one_sided, require_events
from lesionwise.cohort.lesions import volume_among, with_own
from lesionwise.cohort.own_features import NO_OWN_FEATURES, OwnFeatures, read_joined, refuse_clinical
from lesionwise.errors import InputError, some
from lesionwise.features.collection import Extracted
from lesionwise.features.names import canonical
from lesionwise.features.parameters import Parameters, load_parameters
from lesionwise.features.records import Extraction
from lesionwise.review.applying import reviewed_listing
from lesionwise.review.decisions import NO_REVIEW, Review, read_review, read_review_table
from lesionwise.sources.folder import list_folder
from lesionwise.sources.index import Spread
from lesionwise.sources.patient import Listing
from lesionwise.sources.samplesheet import list_samplesheet
from lesionwise.store import EXTRACTOR_VERSION, READER_VERSION, Store
from lesionwise.study import CohortSettings, Study
from lesionwise.study.sources import DicomSource, FeatureSource, SamplesheetSource, TciaSource
from lesionwise.support.hashing import digest
from lesionwise.support.versions import versions
from lesionwise.tables.ids import IdMap, match_ids, read_id_map, same_patients
from lesionwise.tables.reading import Table

if TYPE_CHECKING:
    from lesionwise.analyses.signature.genes import Genes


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
    readings: list[str] = field(default_factory=list)  # how its tables were read
    own_features: OwnFeatures = NO_OWN_FEATURES
    recorded_settings: str = ""  # what a feature table says of its extraction
    review: Review = NO_REVIEW

    @property
    def parameters(self) -> Parameters | None:
        """Those of its first image by name."""
        if not self.extraction:
            return None
        settings = self.extraction.settings(min(self.extraction.images, default=""), self.listing.modality)
        return next(iter(settings.values()), None)


@dataclass(frozen=True)
class Plan:
    study: Study
    cohorts: dict[str, CohortPlan] = field(default_factory=dict)
    genes: "Genes | None" = None

    @property
    def imaged_patients(self) -> int:
        return sum(len(cohort.listing.patients) for cohort in self.cohorts.values())

    @property
    def input_hashes(self) -> dict[str, str]:
        hashes = {
            f"{name}/{part}": value for name, cohort in self.cohorts.items() for part, value in cohort.hashes.items()
        }
        hashes |= {"expression": self.genes.sha256} if self.genes else {}
        settings = [
            (extraction.parameters, extraction.images)
            for cohort in self.cohorts.values()
            if (extraction := cohort.extraction)
        ]
        return hashes | {
            "settings": digest(versions()["lesionwise"], READER_VERSION, EXTRACTOR_VERSION, self.study, settings)
        }


def make_plan(study: Study, store: Store | None = None, *, remember: bool = True, spread: Spread = map) -> Plan:
    """Raises InputError for any mistake that can be known now. With `remember`, headers are cached."""
    if study.aggregation or study.signature:
        from lesionwise.analyses.comparison.design import check_pooling

        check_pooling(study)
    extractions = _extractions(study)
    holdouts = {study.aggregation.cohort: study.aggregation.holdout} if study.aggregation else {}
    # Tables first, since a wrong column should not wait for a folder of headers.
    tables = {
        name: read_clinical(c.clinical, holdouts.get(name), c.source) for name, c in study.cohorts.items() if c.clinical
    }
    cohorts = {}
    for name, spec in study.cohorts.items():
        id_map = read_id_map(spec.id_map)
        if isinstance(spec.source, FeatureSource):
            cohort = _from_table(name, spec, spec.source)
        else:
            listing = list_source(spec.source, extractions[name], id_map, store, remember=remember, spread=spread)
            cohort = _from_images(listing, extractions[name], spec, study.extraction or "the preset")
        if spec.id_map:
            cohort = replace(cohort, hashes=cohort.hashes | {"id_map": id_map.sha256})
        if spec.review:
            cohort = _with_review(cohort, name, spec.review, study)
        if spec.join:
            cohort = _with_joined(cohort, spec, id_map)
        if name in tables:
            cohort = _with_clinical(cohort, name, study, *tables[name], id_map)
        if name in study.modelled_cohorts:
            volume_among(cohort.features, f"the extraction for cohort {name!r}")
        cohorts[name] = cohort
    plan = Plan(study, cohorts)
    _check_validation_cohorts(plan)
    return _with_signature(plan) if study.signature else plan


def _with_review(cohort: CohortPlan, name: str, location: str, study: Study) -> CohortPlan:
    sharing = [other for other, spec in study.cohorts.items() if spec.review == location]
    review = read_review(read_review_table(location), name, cohort.patient_ids, sharing)
    review.refuse_mistakes()
    hashes = cohort.hashes | {"review": review.fingerprint}
    return replace(cohort, listing=reviewed_listing(cohort.listing, review), review=review, hashes=hashes)


def _with_joined(cohort: CohortPlan, spec: CohortSettings, id_map: IdMap) -> CohortPlan:
    assert spec.join
    joined, table = read_joined(spec.join)
    assert joined.rows is not None
    listed = joined.rows["patient_id"].unique().tolist()
    respelt = dict(zip(listed, id_map.respell(listed, cohort.patient_ids), strict=True))
    match_ids(cohort.patient_ids, list(respelt.values()), table.location)
    joined = replace(joined, rows=joined.rows.assign(patient_id=joined.rows["patient_id"].map(respelt)))
    return replace(
        cohort,
        own_features=cohort.own_features.joining(joined),
        features=[*cohort.features, *joined.names],
        hashes=cohort.hashes | {"joined": table.sha256},
    )


def _with_clinical(
    cohort: CohortPlan, name: str, study: Study, clinical: pd.DataFrame, table: Table, id_map: IdMap
) -> CohortPlan:
    clinical = clinical.set_axis(id_map.respell(clinical.index.tolist(), cohort.patient_ids))
    listed_as = match_ids(cohort.patient_ids, clinical.index.tolist(), table.location)
    specs = study.cohorts[name].outcomes
    told = [column for spec in specs.values() for column in spec.columns]
    refuse_clinical(cohort.own_features.names, [*told, *columns_of(clinical, "covariate")])
    outcomes = {endpoint: outcome_columns(clinical.loc[list(listed_as.values())], endpoint) for endpoint in specs}
    for endpoint, spec in specs.items():
        refuse_one_sided(table, spec, outcomes[endpoint])
    if name in study.modelled_cohorts:
        require_events(table, specs, outcomes, f"none of cohort {name!r}'s listed patients")
    if len(clinical) > len(listed_as):
        scope = (
            f"those counts are of the whole clinical table. The source has {len(listed_as):,} of its {len(clinical):,}."
        )
        table = replace(table, notices=(*table.notices, scope))
    return replace(
        cohort,
        readings=[*cohort.readings, *_notices(name, table)],
        clinical=clinical,
        listed_as=listed_as,
        hashes=cohort.hashes | {"clinical": table.sha256},
    )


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
        from lesionwise.sources.tcia import list_tcia  # slow to import

        return list_tcia(source, extraction.rules, store, remember=remember)
    return list_samplesheet(source.samplesheet, extraction.rules, extraction.label_choice)


def _notices(cohort: str, table: Table) -> list[str]:
    return [f"Cohort {cohort!r}: {notice}" for notice in table.notices]


def _from_images(listing: Listing, extraction: Extraction, spec: CohortSettings, settings_origin: str) -> CohortPlan:
    features = extraction.feature_names(spec.select.modality or listing.modality, settings_origin)
    fingerprints = [(patient.patient_id, patient.fingerprint) for patient in listing.patients]
    ids = {patient.patient_id for patient in listing.patients}
    ids |= {exclusion.patient_id for exclusion in listing.exclusions}
    hashes = {"images": digest(fingerprints, listing.exclusions)}
    return CohortPlan(listing, extraction, None, None, sorted(ids - {""}), features, hashes)


def _from_table(name: str, spec: CohortSettings, source: FeatureSource) -> CohortPlan:
    lesions, exclusions, table, own_features = read_features(source, spec.rules)
    rows = pd.util.hash_pandas_object(lesions, index=False).groupby(lesions["patient_id"])
    extracted = Extracted(
        lesions, exclusions, contents={patient: digest(sorted(hashes))[:16] for patient, hashes in rows}
    )
    ids = sorted({*lesions["patient_id"], *(exclusion.patient_id for exclusion in exclusions)})
    return CohortPlan(
        Listing([], 0),
        None,
        extracted,
        None,
        ids,
        with_own(lesions.columns, own_features.names),
        {"features": table.sha256},
        readings=_notices(name, table),
        own_features=own_features,
        recorded_settings=table.text(SETTINGS).mode()[0] if table.has(SETTINGS) else "",
    )


def _extractions(study: Study) -> dict[str, Extraction]:
    """For each cohort of images. Controls are extracted only for those that a model will use them on."""
    imaged = {name: cohort for name, cohort in study.cohorts.items() if cohort.has_images}
    given = load_parameters(study.extraction) if study.extraction and imaged else None
    extractions = {}
    for name, cohort in imaged.items():
        by_image = {
            image: load_parameters(named.extraction) for image, named in cohort.images.items() if named.extraction
        }
        extractions[name] = replace(
            Extraction.of(cohort.rules, given, by_image),
            engine=study.engine,
            seed=study.seed,
            shuffles=study.checks.negative_control and name in study.modelled_cohorts,
            perturbations=study.checks.perturbations if name in study.training_cohorts else 0,
        )
    for (name, extraction), (other_name, other) in combinations(extractions.items(), 2):
        if unlike := [
            image
            for image in extraction.images
            if other.images.get(image, extraction.images[image]) != extraction.images[image]
        ]:
            raise InputError(
                f"cohorts {name!r} and {other_name!r} extract the image {unlike[0]} with different settings, so one "
                "feature's name would stand for two things. Give them the same `extraction`, or different names"
            )
    return extractions


def _with_signature(plan: Plan) -> Plan:
    spec = plan.study.signature
    assert spec
    known = plan.cohorts[spec.train].features
    features = None
    if spec.features:
        standard = [name if name in known else canonical(name) or name for name in spec.features]
        features = list(dict.fromkeys(standard))
    scored = [spec.train, *spec.validation, *([spec.expression.cohort] if spec.expression else [])]
    for name in scored:
        if absent := [feature for feature in features or () if feature not in plan.cohorts[name].features]:
            raise InputError(f"signature.features: cohort {name!r} does not have {some(absent)}")
    stages = {len(clinical.stage) for name in scored if (clinical := plan.study.cohorts[name].clinical)}
    if len(stages - {0}) > 1:
        raise InputError("every cohort that has `clinical.stage` must list as many columns, in the same order")
    genes = None
    if spec.expression:
        from lesionwise.analyses.signature.genes import read_genes

        genes = read_genes(spec.expression, plan.cohorts[spec.expression.cohort].patient_ids)
    study = plan.study.model_copy(update={"signature": spec.model_copy(update={"features": features})})
    return replace(plan, study=study, genes=genes)


def _check_validation_cohorts(plan: Plan) -> None:
    pairs = plan.study.validated_pairs
    for training, name in pairs:
        volume = volume_among(plan.cohorts[training].features, training)
        if volume not in plan.cohorts[name].features:
            raise InputError(f"cohort {name!r} lacks {volume}, by which the training cohort's lesions are sized")
    if spec := plan.study.signature:
        # Stability cohorts choose features, so they are training data too.
        teachers = filter(None, (spec.stability.test_retest, spec.stability.delineation))
        pairs += [(teacher, name) for teacher in teachers for name in spec.validation]
    for teacher, name in pairs:
        if shared := list(same_patients(plan.cohorts[name].patient_ids, plan.cohorts[teacher].patient_ids)):
            raise InputError(
                f"{some(shared, 5)} are in both {teacher!r} and the validation cohort {name!r}. "
                "Remove them from one, or if they are different people give them different IDs"
            )
