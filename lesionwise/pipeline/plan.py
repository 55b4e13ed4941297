"""Everything about a study that can be checked before any server starts or any pixel is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TYPE_CHECKING

from lesionwise.cohort import corrections
from lesionwise.cohort.admission import Cohort, Training, checked, matched, require_events
from lesionwise.cohort.clinical import Clinical, read_clinical
from lesionwise.cohort.corrections import Correction
from lesionwise.cohort.from_table import JoinedTable, read_features
from lesionwise.cohort.lesions import LesionTable, volume_among
from lesionwise.cohort.visits import visits_in
from lesionwise.errors import InputError, some
from lesionwise.features.names import canonical
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction
from lesionwise.pipeline.extraction import Scans
from lesionwise.review.applying import reviewed_listing
from lesionwise.review.decisions import NO_REVIEW, Review
from lesionwise.review.reader_files import read_saved, with_readers
from lesionwise.review.rows import read_review_table, read_rows
from lesionwise.sources.folder import list_folder
from lesionwise.sources.patient import Listing
from lesionwise.sources.samplesheet import list_samplesheet
from lesionwise.store import EXTRACTOR_VERSION, READER_VERSION, Store
from lesionwise.study import CohortSettings, Study
from lesionwise.study.sources import DicomSource, FeatureSource, JoinedFeatures, SamplesheetSource, TciaSource
from lesionwise.support.executor import IN_PROCESS, Executor
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import parent
from lesionwise.support.versions import versions
from lesionwise.tables.ids import NO_MAP, IdMap, read_id_map, same_patients
from lesionwise.tables.reading import read_table

if TYPE_CHECKING:
    from lesionwise.analyses.signature.genes import Genes


@dataclass(frozen=True)
class CohortPlan:
    source: Scans | LesionTable
    patient_ids: list[str]
    features: list[str]
    hashes: dict[str, str]
    id_map: IdMap = NO_MAP
    clinical: Clinical | None = None
    joined: JoinedTable | None = None
    review: Review = NO_REVIEW
    corrections: dict[str, list[Correction]] = field(default_factory=dict)  # of links


@dataclass(frozen=True)
class Plan:
    study: Study
    cohorts: dict[str, CohortPlan] = field(default_factory=dict)
    genes: "Genes | None" = None

    @property
    def scans(self) -> dict[str, Scans]:
        return {name: cohort.source for name, cohort in self.cohorts.items() if isinstance(cohort.source, Scans)}

    @property
    def tables(self) -> dict[str, LesionTable]:
        return {name: cohort.source for name, cohort in self.cohorts.items() if isinstance(cohort.source, LesionTable)}

    @property
    def imaged_patients(self) -> int:
        """Each counts once for each visit."""
        return sum(len(scans.listing.patients) for scans in self.scans.values())

    @property
    def input_hashes(self) -> dict[str, str]:
        hashes = {
            f"{name}/{part}": value for name, cohort in self.cohorts.items() for part, value in cohort.hashes.items()
        }
        hashes |= {"expression": self.genes.sha256} if self.genes else {}
        settings = [(extraction.parameters, extraction.images) for _, extraction in self.scans.values()]
        version = versions()["lesionwise"]
        return hashes | {"settings": digest(version, READER_VERSION, EXTRACTOR_VERSION, self.study, settings)}

    def admit(self, lesions: Mapping[str, LesionTable]) -> dict[str, Cohort]:
        """Each cohort, and then each validation cohort again, beside the cohorts whose models will score it."""

        def cohort(name: str, scored_by: list[Training]) -> Cohort:
            plan, rules = self.cohorts[name], self.study.cohorts[name].rules
            return Cohort.of(lesions[name], plan.clinical, rules, name=name, id_map=plan.id_map, scored_by=scored_by)

        teachers = group(dict.fromkeys(self.study.validated_pairs), lambda pair: pair[1])
        first = {
            name: cohort(name, [])
            for name in self.cohorts
            if name in self.study.training_cohorts or name not in teachers
        }
        scored_by = {name: [first[training].as_training() for training, _ in pairs] for name, pairs in teachers.items()}
        return {name: cohort(name, scored_by[name]) if name in teachers else first[name] for name in self.cohorts}


def make_plan(
    study: Study, store: Store | None = None, *, remember: bool = True, executor: Executor = IN_PROCESS
) -> Plan:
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
            lesions, sha256 = read_features(spec.source)
            cohort = CohortPlan(lesions, lesions.patient_ids, lesions.features, {"features": sha256})
        else:
            listing = list_source(spec.source, extractions[name], id_map, store, remember=remember, executor=executor)
            cohort = _from_scans(Scans(listing, extractions[name]), spec, study.extraction or "the preset")
        if spec.id_map:
            cohort = replace(cohort, id_map=id_map, hashes=cohort.hashes | {"id_map": id_map.sha256})
        if spec.review:
            cohort = _with_review(cohort, name, spec.review, study)
        if spec.links:
            table = read_table(spec.links, corrections.COLUMNS)
            by_patient = corrections.read_corrections(table, name, cohort.patient_ids)
            cohort = replace(cohort, corrections=by_patient, hashes=cohort.hashes | {"links": table.sha256})
        if spec.join:
            cohort = _with_joined(cohort, spec.join)
        if name in tables:
            cohort = replace(cohort, clinical=tables[name][0], hashes=cohort.hashes | {"clinical": tables[name][1]})
        _try_admission(cohort, name, study)
        cohorts[name] = cohort
    plan = Plan(study, cohorts)
    _check_validation_cohorts(plan)
    return _with_signature(plan) if study.signature else plan


def _from_scans(scans: Scans, spec: CohortSettings, settings_origin: str) -> CohortPlan:
    listing, extraction = scans
    features = extraction.feature_names(spec.select.modality or listing.modality, settings_origin)
    ids = {patient.patient_id for patient in listing.patients} | {left.patient_id for left in listing.exclusions}
    fingerprints = [(patient.patient_id, patient.when, patient.fingerprint) for patient in listing.patients]
    images = digest(fingerprints, listing.exclusions, *listing.stand_ins)
    return CohortPlan(scans, sorted(ids - {""}), features, {"images": images})


def _with_review(cohort: CohortPlan, name: str, location: str, study: Study) -> CohortPlan:
    source, rules = cohort.source, study.cohorts[name].rules
    reviews = {other: spec.review for other, spec in study.cohorts.items() if spec.review}
    sharing = [other for other in reviews if reviews[other] == location]
    visits = rules.visits if isinstance(source, Scans) else visits_in(source, rules)
    review = read_rows(read_review_table(location), name, cohort.patient_ids, visits, sharing)
    review.refuse_mistakes()
    if isinstance(source, Scans):
        saved, notices = read_saved(location, study.cohorts)
        beside = [own for own in reviews if parent(reviews[own]) == parent(location) and study.cohorts[own].has_images]
        review = with_readers(replace(review, notices=notices), saved, name, beside)
        source = source._replace(listing=reviewed_listing(source.listing, review))
    return replace(cohort, source=source, review=review, hashes=cohort.hashes | {"review": review.fingerprint})


def _with_joined(cohort: CohortPlan, keys: JoinedFeatures) -> CohortPlan:
    table = read_table(keys.table, list(filter(None, (keys.patient, keys.lesion))), keys)
    joined = JoinedTable.of(table, keys.patient, keys.lesion, keys.own_features)
    joined.listed_as(cohort.patient_ids, cohort.id_map)
    features = [*cohort.features, *joined.values]
    return replace(cohort, joined=joined, features=features, hashes=cohort.hashes | {"joined": table.sha256})


def _try_admission(cohort: CohortPlan, name: str, study: Study) -> None:
    """So that what would be refused after hours of extraction is refused now."""
    clinical, location = cohort.clinical, f"the extraction for cohort {name!r}"
    if isinstance(cohort.source, LesionTable):
        checked(replace(cohort.source, corrections=cohort.corrections), study.cohorts[name].rules)
    if clinical:
        clinical, _ = matched(clinical, cohort.patient_ids, cohort.features, cohort.id_map)
    if clinical and name in study.modelled_cohorts:
        volume_among(cohort.features, location)
        require_events(clinical, name)


def list_source(
    source: DicomSource | SamplesheetSource | TciaSource,
    extraction: Extraction,
    id_map: IdMap,
    store: Store | None,
    *,
    remember: bool,
    executor: Executor,
) -> Listing:
    if isinstance(source, DicomSource):
        from_folders = source.patient_ids == "folder"
        return list_folder(
            source.dicom,
            extraction.rules,
            store,
            remember=remember,
            executor=executor,
            ids_from_folders=from_folders,
            id_map=id_map,
        )
    if isinstance(source, TciaSource):
        from lesionwise.sources.tcia import list_tcia  # slow to import

        return list_tcia(source, extraction.rules, store, remember=remember)
    return list_samplesheet(source.samplesheet, extraction.rules, extraction.label_choice)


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
        regions, others = extraction.rules.regions, other.rules.regions
        if unlike := [region for region in regions if others.get(region, regions[region]) != regions[region]]:
            raise InputError(
                f"the region {unlike[0]} is {regions[unlike[0]]} in cohort {name!r} and {others[unlike[0]]} in "
                f"{other_name!r}, so one feature's name would stand for two things. Give them one width, or two names"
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
