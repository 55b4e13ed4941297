"""The study file, as pydantic models. docs/study-file.md describes every key."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lesionwise.errors import InputError, some
from lesionwise.study.clinical import ClinicalSettings, Outcome
from lesionwise.study.regions import Regions, check_name, check_region_names
from lesionwise.study.sections import (
    Location,
    Names,
    Pattern,
    Section,
    TableFormat,
    apply_merge_keys,
    explain,
    locate,
    matches,
    parse_section,
    read_yaml,
)
from lesionwise.study.sources import DicomSource, FeatureSource, JoinedFeatures, Source, TciaSource
from lesionwise.study.visits import Visits
from lesionwise.support.hashing import digest
from lesionwise.support.locations import parent, resolve

PRESETS = ("geady", "aerts", "pet", "mr", "ibsi")
Engine = Literal["kernels", "pyradiomics"]
DEFAULT_METHOD = "weighted_mean"
Learner = Literal["rank_ridge", "ridge_cox", "elastic_net_cox", "random_survival_forest"]


def _locate_parameters(name: str, info: ValidationInfo) -> str:
    return name if name in PRESETS else locate(name, info)


PresetOrFile = Annotated[str, AfterValidator(_locate_parameters)]
Modality = Annotated[
    Literal["CT", "MR", "PT"], BeforeValidator(lambda name: str(name).upper().replace("PET", "PT").replace("MRI", "MR"))
]
PetValues = Literal["suv", "stored"]


class Selection(Section):
    """Which scan and mask set to use where a patient has several."""

    modality: Modality | None = None
    description: Pattern | None = None
    date: Literal["first", "last"] | None = None
    mask_type: Annotated[
        Literal["RTSTRUCT", "SEG"] | None, BeforeValidator(lambda name: name and str(name).upper())
    ] = None
    mask_description: Pattern | None = None
    mask_sets: Literal["one", "first", "last", "all"] = "one"


class ImageRule(Section):
    """How to know one of a patient's several scans."""

    modality: Modality
    description: Pattern | None = None

    def fits(self, modality: str, description: str) -> bool:
        return modality == self.modality and bool(matches(self.description or "(?s).*", description))


class NamedImage(ImageRule):
    extraction: PresetOrFile | None = None


class RoiRules(Section):
    """What counts as a lesion. A model file carries these, so new patients are read the same way."""

    rois: Pattern = ".*"
    labels: dict[str, Pattern] = {}
    select: Selection = Selection()
    split_components: bool = False
    replicates: Pattern | None = None
    images: Mapping[str, ImageRule] = {}
    pet_values: PetValues = "suv"
    visits: Visits = {}
    match: Literal["position", "names"] | None = None
    regions: Regions = {}

    @model_validator(mode="after")
    def _visits_can_be_followed(self) -> Self:
        if self.visits and (self.select.date or self.replicates):
            raise ValueError("`visits` chooses among a patient's scans, so leave out `select.date` and `replicates`")
        if self.match and not self.visits:
            raise ValueError("`match` needs `visits`")
        return self

    @field_validator("replicates")
    @classmethod
    def _one_group(cls, pattern: str | None) -> str | None:
        if pattern and regex.compile(pattern).groups != 1:
            raise ValueError("needs exactly one (group), around the part that names the scan or reader")
        return pattern

    @model_validator(mode="after")
    def _images_can_be_told_apart(self) -> Self:
        for name, image in self.images.items():
            check_name("images", name, "t1_gd")
            alike = [other for other in self.images.values() if other.modality == image.modality]
            if len(alike) > 1 and not image.description:
                raise ValueError(f"images.{name} needs a `description`, since another image is {image.modality} too")
        if self.images and self.select.description:
            raise ValueError("with `images`, give each its own `description`, in place of select.description")
        if self.images and not self.outlined_images:
            raise ValueError(f"select.modality is {self.select.modality}, and none of `images` is")
        check_region_names(self.regions, self.images)
        return self

    def narrowed_by(self, later: "RoiRules") -> "RoiRules":
        """For a table that was extracted under these rules, and whose rows were then chosen and labelled."""
        patterns = [
            pattern.removeprefix("(?i)") for pattern in dict.fromkeys([self.rois, later.rois]) if pattern != ".*"
        ]
        rois = "(?=(?:{})$)(?:{})".format(*patterns) if len(patterns) == 2 else next(iter(patterns), ".*")
        return self.model_copy(update={"rois": rois, "labels": later.labels, "visits": later.visits or self.visits})

    def widened_by(self, others: list["RoiRules"]) -> "RoiRules":
        """For a table that was put together from several extractions."""
        patterns = sorted({rules.rois.removeprefix("(?i)") for rules in (self, *others)})
        regions = {name: region for rules in (*others[::-1], self) for name, region in rules.regions.items()}
        rois = self.rois if len(patterns) == 1 else "|".join(patterns)
        return self.model_copy(update={"rois": rois, "regions": regions})

    @property
    def outlined_images(self) -> list[str]:
        """The images whose outlines may be used, in order of preference."""
        return [name for name, image in self.images.items() if self.select.modality in (None, image.modality)]


class CohortSettings(RoiRules):
    images: Mapping[str, NamedImage] = {}
    source: Source
    id_map: Location | None = None
    join: JoinedFeatures | None = None
    review: Location | None = None
    links: Location | None = None
    clinical: ClinicalSettings | None = None

    @model_validator(mode="after")
    def _names_its_rois(self) -> Self:
        if isinstance(self.source, DicomSource | TciaSource) and "rois" not in self.model_fields_set:
            raise ValueError("`rois` is required; `lesionwise inspect` lists the ROI names in a folder")
        if self.images and not self.has_images:
            raise ValueError("`images` is for scans; in a feature table, a column's prefix names its image")
        if self.regions and not self.has_images:
            raise ValueError("`regions` is for scans; a table that lesionwise extracted records its own")
        if self.join and self.visits:
            raise ValueError("`join` does not go with `visits`; put your own features in a table of the lesions")
        if self.links and not self.visits:
            raise ValueError("`links` needs `visits`")
        if isinstance(self.source, FeatureSource) and bool(self.visits) != bool(self.source.visit or self.source.day):
            raise ValueError("in a feature table, `visits` goes with the source's `visit` or `day` column; give both")
        return self

    @property
    def rules(self) -> RoiRules:
        """Without any location, since these are stored."""
        keys = self.model_dump(include=set(RoiRules.model_fields), exclude={"images": {"__all__": {"extraction"}}})
        return RoiRules.model_validate(keys)

    @property
    def outcomes(self) -> dict[str, Outcome]:
        return self.clinical.outcomes if self.clinical else {}

    @property
    def has_images(self) -> bool:
        return not isinstance(self.source, FeatureSource)


class Holdout(Section):
    column: str
    values: Annotated[Names, Field(min_length=1)]


class Aggregation(Section):
    cohort: str
    methods: Names | None = None
    min_lesions: Annotated[
        list[Annotated[int, Field(ge=1, le=20)]],
        BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value], list[int] | int),
        AfterValidator(lambda counts: sorted(set(counts))),
        Field(min_length=1),
    ] = [1, 2, 3]
    repeats: int = Field(default=5, ge=1, le=100)
    validation: Names = Field(default=[], alias="validate")
    main_method: str = DEFAULT_METHOD
    learner: Learner = "rank_ridge"
    selection: Literal["none", "geady"] = "none"
    volume_correlation: float = Field(default=0.1, gt=0, le=1)
    selected_features: int = Field(default=10, ge=2, le=100)
    landmark: str | None = None
    holdout: Holdout | None = None
    published_protocol: bool = False
    min_icc: float | None = Field(default=None, gt=0, lt=1)
    combat: Literal["site", "manufacturer", "scanner", "kernel", "slice_thickness"] | None = None

    @model_validator(mode="after")
    def _selection_uses_its_settings(self) -> Self:
        idle = self.selection == "none" and not self.published_protocol
        if idle and (self.volume_correlation, self.selected_features) != (0.1, 10):
            raise ValueError("`volume_correlation` and `selected_features` need `selection: geady`")
        return self


class Checks(Section):
    negative_control: bool = True
    perturbations: int = Field(default=4, ge=0, le=50)

    @field_validator("perturbations")
    @classmethod
    def _enough_to_compare(cls, count: int) -> int:
        if count == 1:
            raise ValueError("an ICC needs at least 2; 0 switches the check off")
        return count


class Stability(Section):
    test_retest: str | None = None
    delineation: str | None = None
    keep: int = Field(default=100, ge=1)


class Expression(TableFormat):
    cohort: str
    table: Location
    gene: str | None = None
    gene_sets: Location


class Signature(Section):
    train: str
    validation: Names = Field(default=[], alias="validate")
    features: Annotated[Names, Field(min_length=1)] | None = None
    method: str = "largest"
    stability: Stability = Stability()
    expression: Expression | None = None


class Study(Section):
    name: str
    seed: int = Field(default=0, ge=0)
    synthetic: bool = False
    extraction: PresetOrFile | None = None
    engine: Engine = "kernels"
    timeout_minutes: float = Field(default=20, gt=0, le=10_000)
    cohorts: dict[str, CohortSettings] = Field(min_length=1)
    aggregation: Aggregation | None = None
    signature: Signature | None = None
    checks: Checks = Checks()
    _file: str = ""

    @model_validator(mode="after")
    def _cohorts_fit_their_roles(self) -> Self:
        for key, name, need in self._roles():
            if name not in self.cohorts:
                raise ValueError(f"{key}: no cohort is named {name!r}; there are {some(self.cohorts)}")
            cohort = self.cohorts[name]
            if need and not getattr(cohort, need):
                raise ValueError(f"{key}: cohort {name!r} needs `{need}`")
            if need != "replicates" and cohort.replicates:
                raise ValueError(f"{key}: cohort {name!r} has `replicates`, which are not separate lesions")
        if self.aggregation and self.aggregation.cohort in self.aggregation.validation:
            raise ValueError("aggregation: the training cohort cannot also be a validation cohort")
        if self.signature and self.signature.train in self.signature.validation:
            raise ValueError("signature: the training cohort cannot also be a validation cohort")
        return self

    @model_validator(mode="after")
    def _models_can_recode(self) -> Self:
        for name in self.training_cohorts:
            clinical = self.cohorts[name].clinical
            for column, codes in clinical.recode.items() if clinical else ():
                if both := sorted({new for new in codes.values() if codes.get(new, new) != new}):
                    raise ValueError(
                        f"cohort {name!r} recodes {column!r} both to and from {some(both)}, so its models could not "
                        "tell which a new patient's means. Recode to words, or recode the validation cohort"
                    )
        return self

    @model_validator(mode="after")
    def _aggregation_has_its_inputs(self) -> Self:
        if not self.aggregation:
            return self
        cohort, combat = self.cohorts[self.aggregation.cohort], self.aggregation.combat
        if combat == "site" and not (cohort.clinical and cohort.clinical.site):
            raise ValueError("aggregation.combat: `site` needs the cohort's `clinical.site` column")
        holdout = self.aggregation.holdout
        if (
            combat == "site"
            and holdout
            and cohort.clinical
            and holdout.column.casefold() == str(cohort.clinical.site).casefold()
        ):
            raise ValueError("aggregation.combat: ComBat cannot harmonise a held-out site, since it never sees one")
        if combat not in (None, "site") and not isinstance(cohort.source, DicomSource | TciaSource):
            raise ValueError(f"aggregation.combat: `{combat}` comes from DICOM headers; use `site` here")
        if self.aggregation.min_icc and not (cohort.has_images and self.checks.perturbations):
            raise ValueError("aggregation.min_icc needs a cohort with images, and checks.perturbations")
        if self.aggregation.min_icc and cohort.join:
            raise ValueError("aggregation.min_icc cannot judge the features under `join`, which are never perturbed")
        return self

    @model_validator(mode="after")
    def _landmark_is_a_visit(self) -> Self:
        if not (self.aggregation and (landmark := self.aggregation.landmark)):
            return self
        if self.signature:
            raise ValueError("a signature is of the baseline alone, so `aggregation.landmark` needs a study of its own")
        last_days = set()
        for name in (self.aggregation.cohort, *self.aggregation.validation):
            later = dict(list(self.cohorts[name].visits.items())[1:])
            if landmark not in later:
                raise ValueError(
                    f"aggregation.landmark: cohort {name!r} has no visit {landmark!r} after its baseline; "
                    f"it has {some(later)}"
                )
            last_days.add(later[landmark].last_day)
            if None in last_days and any(
                outcome.kind != "probability" for outcome in self.cohorts[name].outcomes.values()
            ):
                raise ValueError(f"time runs from the landmark, so the visit {landmark!r} needs its `day` and `within`")
        if len(last_days) > 1:
            raise ValueError(
                f"aggregation.landmark: the window of {landmark!r} must end on the same day in every cohort"
            )
        return self

    @model_validator(mode="after")
    def _validation_has_the_same_endpoints(self) -> Self:
        for training, other in self.validated_pairs:
            trained, offered = (self.cohorts[name].outcomes for name in (training, other))
            if not trained.keys() & offered.keys():
                raise ValueError(
                    f"cohort {other!r} has no endpoint of {training!r}'s. Give the same names under "
                    f"`clinical.endpoints` in both; they have {some(offered)} and {some(trained)}"
                )
            if unlike := [name for name in trained if name in offered and trained[name].kind != offered[name].kind]:
                raise ValueError(
                    f"the endpoint {unlike[0]!r} is of another kind in {other!r} than in {training!r}: both must be "
                    "a yes or no, a time to an event, or one with a competing event"
                )
        return self

    @property
    def validated_pairs(self) -> list[tuple[str, str]]:
        """Each training cohort with each cohort that its models are scored in."""
        pairs = []
        if self.aggregation:
            pairs += [(self.aggregation.cohort, name) for name in self.aggregation.validation]
        if self.signature:
            pairs += [(self.signature.train, name) for name in self.signature.validation]
        return pairs

    @property
    def endpoints(self) -> list[str]:
        """Those that are modelled, the primary first."""
        training = self._training_in_order()
        return list(dict.fromkeys(endpoint for name in training for endpoint in self.cohorts[name].outcomes))

    @property
    def landmark(self) -> str | None:
        return self.aggregation.landmark if self.aggregation else None

    @property
    def names_endpoints(self) -> bool:
        return any(clinical.endpoints for name in self.training_cohorts if (clinical := self.cohorts[name].clinical))

    @property
    def training_cohorts(self) -> set[str]:
        return set(self._training_in_order())

    @property
    def modelled_cohorts(self) -> set[str]:
        return {name for _, name, need in self._roles() if need == "clinical"}

    def with_engine(self, engine: Engine | None) -> Self:
        return self.model_copy(update={"engine": engine or self.engine})

    @property
    def key(self) -> str:
        """Tells studies apart where they share an output location: by name and file, or with no file by every key."""
        return digest(self.name, self._file or self)[:16]

    def _training_in_order(self) -> list[str]:
        return [name for key, name, _ in self._roles() if key in ("aggregation.cohort", "signature.train")]

    def _roles(self) -> list[tuple[str, str, str]]:
        """(key, cohort, the cohort key that this role needs) for every mention of a cohort."""
        roles = []
        if self.aggregation:
            roles.append(("aggregation.cohort", self.aggregation.cohort, "clinical"))
            roles += [("aggregation.validate", name, "clinical") for name in self.aggregation.validation]
        if signature := self.signature:
            roles.append(("signature.train", signature.train, "clinical"))
            roles += [("signature.validate", name, "clinical") for name in signature.validation]
            repeated = (signature.stability.test_retest, signature.stability.delineation)
            roles += [("signature.stability", name, "replicates") for name in repeated if name]
            if signature.expression:
                roles.append(("signature.expression.cohort", signature.expression.cohort, ""))
        return roles


def load_study(location: str) -> Study:
    location = resolve(location)
    # The base loader keeps every value as text, so that 007 and No mean what they say.
    content = read_yaml(location, "study file", "base")
    apply_merge_keys(content, set())
    study = parse_study(content, parent(location), location)
    study._file = location
    return study


def parse_study(content: Any, base: str = ".", origin: str = "the study") -> Study:
    try:
        return Study.model_validate(content, context={"base": base})
    except ValidationError as error:
        raise InputError(f"{origin}: {explain(error)}") from None


def parse_rules(content: Any) -> RoiRules:
    return parse_section(RoiRules, content)
