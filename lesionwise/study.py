"""The study file, as pydantic models. docs/study-file.md describes every key."""

import difflib
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from lesionwise.errors import InputError, some
from lesionwise.support import limits
from lesionwise.support.locations import parent, read_input, resolve

PRESETS = ("geady", "aerts", "pet", "mr")
MANIFEST_SUFFIXES = (".tcia", ".csv", ".tsv", ".xlsx")
Engine = Literal["kernels", "pyradiomics"]
TimeUnit = Literal["days", "weeks", "months", "years"]
# What a model predicts: survival, incidence where another event competes, or the probability of a yes.
OutcomeKind = Literal["survival", "incidence", "probability"]
SURVIVAL = "survival"  # the name of a study's only endpoint, if it gives none
UNDECIDED = "CHOOSE"  # what `init` writes where only the user can know
DEFAULT_METHOD = "weighted_mean"
Learner = Literal["rank_ridge", "ridge_cox", "elastic_net_cox", "random_survival_forest"]


def _locate(location: str, info: ValidationInfo) -> str:
    return resolve(location, info.context["base"] if info.context else ".")


def _locate_parameters(name: str, info: ValidationInfo) -> str:
    return name if name in PRESETS else _locate(name, info)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def matches(pattern: str, name: str) -> re.Match[str] | None:
    """The one rule for every pattern in a study: the whole name, ignoring case."""
    return re.fullmatch(pattern, name.strip(), re.IGNORECASE)


Location = Annotated[str, AfterValidator(_locate)]
Pattern = Annotated[str, AfterValidator(_compiles)]
PresetOrFile = Annotated[str, AfterValidator(_locate_parameters)]
Modality = Annotated[
    Literal["CT", "MR", "PT"], BeforeValidator(lambda name: str(name).upper().replace("PET", "PT").replace("MRI", "MR"))
]
PetValues = Literal["suv", "stored"]
Names = Annotated[
    list[str],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, list[str | float | bool] | str | float | bool
    ),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                close = difflib.get_close_matches(str(key), known, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {some(known, 30)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        if undecided := [key for key, value in given.items() if value in (UNDECIDED, [UNDECIDED])]:
            raise ValueError(f"replace {UNDECIDED} under {some(undecided, quote=False)}")
        return {key: value for key, value in given.items() if value not in ("", "null", "~")}


Parsed = TypeVar("Parsed", bound=Section)


class TableFormat(Section):
    sheet: str | None = None
    missing_values: Names = []
    decimal: Literal[".", ","] | None = None


class DicomSource(Section):
    dicom: Location
    patient_ids: Literal["header", "folder"] = "header"


class SamplesheetSource(Section):
    samplesheet: Location


class VolumeColumn(Section):
    column: str
    unit: Literal["mm3", "ml"]

    @property
    def mm3(self) -> int:
        """In one unit."""
        return 1000 if self.unit == "ml" else 1


class FeatureSource(TableFormat):
    features: Location
    patient: str
    lesion: str | None = None
    own_features: Pattern | None = None
    volume: VolumeColumn | None = None


class JoinedFeatures(TableFormat):
    """A table of the user's own features, for the lesions of another source."""

    table: Location
    patient: str
    lesion: str | None = None
    own_features: Pattern


class TciaSource(Section):
    tcia: str
    via: Literal["auto", "idc", "nbia"] = "auto"
    patients: Names | None = None
    limit: int | None = Field(default=None, ge=1)
    third_party: bool | Names = False
    downloads: int = Field(default=2, ge=1, le=16)
    timeout_seconds: float = Field(default=60, gt=0)
    nbia_url: Location = "https://nbia.cancerimagingarchive.net/nbia-api/services/v4"
    idc_url: Location = "https://s3.amazonaws.com"
    idc_index: Location | None = None

    @field_validator("tcia")
    @classmethod
    def _locate_manifest(cls, name: str, info: ValidationInfo) -> str:
        return _locate(name, info) if name.lower().endswith(MANIFEST_SUFFIXES) else name

    @property
    def is_manifest(self) -> bool:
        return self.tcia.lower().endswith(MANIFEST_SUFFIXES)


_SOURCE_KEYS = ("dicom", "samplesheet", "features", "tcia")


def _source_kind(source: Any) -> str | None:
    keys = source if isinstance(source, dict) else getattr(type(source), "model_fields", {})
    return next((f"<{key}>" for key in _SOURCE_KEYS if key in keys), None)


Source = Annotated[
    Annotated[DicomSource, Tag("<dicom>")]
    | Annotated[SamplesheetSource, Tag("<samplesheet>")]
    | Annotated[FeatureSource, Tag("<features>")]
    | Annotated[TciaSource, Tag("<tcia>")],
    Discriminator(
        _source_kind,
        custom_error_type="source",
        custom_error_message=f"needs one of the keys {some(_SOURCE_KEYS)}",
    ),
]


class Outcome(Section):
    """The columns of one endpoint: a time to an event, or a yes or no."""

    time: Names | None = None
    time_unit: TimeUnit | None = None
    start: str | None = None
    end: Names | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    event: str | None = None
    event_values: Names | None = None
    censored_values: Names | None = None
    competing_values: Names | None = None
    competing_endpoint: str | None = None
    outcome: str | None = None
    positive_values: Names | None = None
    negative_values: Names | None = None

    @property
    def kind(self) -> OutcomeKind:
        if self.outcome:
            return "probability"
        return "incidence" if self.competing_values or self.competing_endpoint else "survival"

    @property
    def columns(self) -> list[str]:
        """Those that tell the outcome. `start` does not."""
        return [*(self.time or []), *(self.end or []), *filter(None, [self.event, self.outcome])]

    @property
    def follow_up(self) -> str:
        """The columns that give the time, in words."""
        columns = " or else ".join(self.time or self.end or [])
        return f"{self.start} to {columns}" if self.start else columns

    def mistake(self) -> str:
        """What is wrong with these keys, if anything."""
        if self.outcome:
            if self.time or self.end or self.event or self.event_values or self.censored_values:
                return "`outcome` is for a yes or no, and `event` with its time for an event; give one of them"
            if self.competing_values or self.competing_endpoint:
                return "nothing can compete with a yes-or-no `outcome`"
            return (
                "`negative_values` needs `positive_values`" if self.negative_values and not self.positive_values else ""
            )
        if not self.event:
            return "give the `event` column with its follow-up, or an `outcome` column for a yes or no"
        if self.positive_values or self.negative_values:
            return "`positive_values` go with `outcome`; for an `event`, give `event_values`"
        by_dates = bool(self.start and self.end and not self.time)
        by_time = bool(self.time and self.time_unit and not self.start and not self.end)
        if not (by_dates or by_time):
            return "give follow-up as `time` with `time_unit`, or as the dates `start` and `end`"
        return "`censored_values` needs `event_values`" if self.censored_values and not self.event_values else ""


class Clinical(TableFormat, Outcome):
    table: Location
    patient: str
    endpoints: dict[str, Outcome] = Field(default={}, max_length=limits.ENDPOINTS)
    covariates: Names = []
    site: str | None = None
    stage: Names = []
    subgroups: Names = []
    rename: dict[str, str] = {}

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """By endpoint, the primary first. `time_unit`, `start` and `date_order` may be given once for all."""
        if not self.endpoints:
            return {SURVIVAL: self}
        outcomes = {}
        for name, own in self.endpoints.items():
            shared = ("start", "date_order") if own.end else ("time_unit",)
            outcomes[name] = own.model_copy(update={key: getattr(own, key) or getattr(self, key) for key in shared})
        return outcomes

    def renamed(self, column: str) -> str:
        return next((new for old, new in self.rename.items() if old.casefold() == column.casefold()), column)

    @model_validator(mode="after")
    def _has_sound_endpoints(self) -> Self:
        beside = [key for key in Outcome.model_fields if key not in ("time_unit", "start", "date_order")]
        if self.endpoints and (stray := [key for key in beside if getattr(self, key)]):
            raise ValueError(f"with `endpoints`, put {some(stray)} under an endpoint's name")
        outcomes = self.outcomes
        for name, outcome in outcomes.items():
            where = f"endpoint {name!r}: " if self.endpoints else ""
            if mistake := outcome.mistake():
                raise ValueError(where + mistake)
            others = [other for other, own in outcomes.items() if other != name and own.kind == "survival"]
            if outcome.competing_endpoint and outcome.competing_endpoint not in others:
                raise ValueError(
                    f"{where}`competing_endpoint` must name another plain time to an event: {some(others)}"
                )
        listed = {name.casefold() for name in (*self.covariates, *self.stage, *self.subgroups)}
        if unknown := [name for name in self.rename if name.casefold() not in listed]:
            raise ValueError(f"`rename` has {some(unknown)}, which is not under `covariates`, `stage` or `subgroups`")
        if len({self.renamed(name).casefold() for name in listed}) < len(listed):
            raise ValueError("`rename` gives two columns one name")
        told = {column.casefold() for outcome in outcomes.values() for column in outcome.columns}
        if leaked := [name for name in (*self.covariates, *self.stage) if name.casefold() in told]:
            raise ValueError(f"{some(leaked)} is the outcome, so it cannot also be a predictor")
        return self

    @field_validator("endpoints")
    @classmethod
    def _can_name_folders(cls, endpoints: dict[str, Outcome]) -> dict[str, Outcome]:
        for name in endpoints:
            if not re.fullmatch(r"\w[\w ()+-]{0,59}(?<! )", name):
                raise ValueError(f"{name!r} will name a folder, so use up to 60 letters, digits, spaces and _-+()")
        if len({name.casefold() for name in endpoints}) < len(endpoints):
            raise ValueError("two names differ only in letter case")
        return endpoints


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

    @field_validator("replicates")
    @classmethod
    def _one_group(cls, pattern: str | None) -> str | None:
        if pattern and re.compile(pattern).groups != 1:
            raise ValueError("needs exactly one (group), around the part that names the scan or reader")
        return pattern

    @model_validator(mode="after")
    def _images_can_be_told_apart(self) -> Self:
        for name, image in self.images.items():
            if not re.fullmatch(r"[A-Za-z][A-Za-z\d]*([_-][A-Za-z\d]+)*", name):
                raise ValueError(f"images: {name!r} will start column names, so use letters, digits and _, as in t1_gd")
            if name.partition("_")[0] in ("image", "mask", "diagnostics"):
                raise ValueError(f"images: other columns start with {name.partition('_')[0]!r}; choose another name")
            alike = [other for other in self.images.values() if other.modality == image.modality]
            if len(alike) > 1 and not image.description:
                raise ValueError(f"images.{name} needs a `description`, since another image is {image.modality} too")
        if self.images and self.select.description:
            raise ValueError("with `images`, give each its own `description`, in place of select.description")
        if self.images and not self.outlined_images:
            raise ValueError(f"select.modality is {self.select.modality}, and none of `images` is")
        return self

    @property
    def outlined_images(self) -> list[str]:
        """The images whose outlines may be used, in order of preference."""
        return [name for name, image in self.images.items() if self.select.modality in (None, image.modality)]


class Cohort(RoiRules):
    images: Mapping[str, NamedImage] = {}
    source: Source
    id_map: Location | None = None
    join: JoinedFeatures | None = None
    review: Location | None = None
    clinical: Clinical | None = None

    @model_validator(mode="after")
    def _names_its_rois(self) -> Self:
        if isinstance(self.source, DicomSource | TciaSource) and "rois" not in self.model_fields_set:
            raise ValueError("`rois` is required; `lesionwise inspect` lists the ROI names in a folder")
        if self.images and not self.has_images:
            raise ValueError("`images` is for scans; in a feature table, a column's prefix names its image")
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
    cohorts: dict[str, Cohort] = Field(min_length=1)
    aggregation: Aggregation | None = None
    signature: Signature | None = None
    checks: Checks = Checks()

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
    def _validation_has_the_same_endpoints(self) -> Self:
        for training, other in self.validated_pairs:
            trained, found = (self.cohorts[name].outcomes for name in (training, other))
            if not trained.keys() & found.keys():
                raise ValueError(
                    f"cohort {other!r} has no endpoint of {training!r}'s. Give the same names under "
                    f"`clinical.endpoints` in both; they have {some(found)} and {some(trained)}"
                )
            if unlike := [name for name in trained if name in found and trained[name].kind != found[name].kind]:
                raise ValueError(
                    f"the endpoint {unlike[0]!r} is of another kind in {other!r} than in {training!r}: both must be "
                    "a yes or no, a time to an event, or one with a competing event"
                )
        return self

    @property
    def validated_pairs(self) -> list[tuple[str, str]]:
        """Each training cohort with each cohort that its models are scored in."""
        pairs = [(self.aggregation.cohort, name) for name in self.aggregation.validation] if self.aggregation else []
        return pairs + ([(self.signature.train, name) for name in self.signature.validation] if self.signature else [])

    @property
    def endpoints(self) -> list[str]:
        """Those that are modelled, the primary first."""
        training = [name for key, name, _ in self._roles() if key in ("aggregation.cohort", "signature.train")]
        return list(dict.fromkeys(endpoint for name in training for endpoint in self.cohorts[name].outcomes))

    @property
    def names_endpoints(self) -> bool:
        return any(clinical.endpoints for name in self.training_cohorts if (clinical := self.cohorts[name].clinical))

    @property
    def training_cohorts(self) -> set[str]:
        return {name for key, name, _ in self._roles() if key in ("aggregation.cohort", "signature.train")}

    @property
    def modelled_cohorts(self) -> set[str]:
        return {name for _, name, need in self._roles() if need == "clinical"}

    def with_engine(self, engine: Engine | None) -> Self:
        return self.model_copy(update={"engine": engine or self.engine})

    def _roles(self) -> list[tuple[str, str, str]]:
        """(key, cohort, the cohort key that this role needs) for every mention of a cohort."""
        roles = [("aggregation.cohort", self.aggregation.cohort, "clinical")] if self.aggregation else []
        if self.aggregation:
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
    _apply_merge_keys(content, set())
    return parse_study(content, parent(location), location)


def _apply_merge_keys(node: Any, done: set[int]) -> None:
    """YAML's `<<: *anchor`, which the base loader leaves alone. A mapping's own keys win, then the first merged."""
    if not isinstance(node, dict | list) or id(node) in done:
        return
    done.add(id(node))
    for child in node.values() if isinstance(node, dict) else node:
        _apply_merge_keys(child, done)
    if isinstance(node, dict) and "<<" in node:
        merged = node["<<"] if isinstance(node["<<"], list) else [node["<<"]]
        if all(isinstance(mapping, dict) for mapping in merged):
            del node["<<"]
            node.update(ChainMap(node, *merged))


def parse_study(content: Any, base: str = ".", origin: str = "the study") -> Study:
    try:
        return Study.model_validate(content, context={"base": base})
    except ValidationError as error:
        raise InputError(f"{origin}: {explain(error)}") from None


def parse_rules(content: Any) -> RoiRules:
    return parse_section(RoiRules, content)


def parse_section(section: type[Parsed], content: Any) -> Parsed:
    try:
        return section.model_validate(content)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def read_yaml(location: str, what: str, loader: Literal["base", "safe"]) -> dict[str, Any]:
    try:
        content = YAML(typ=loader, pure=True).load(read_input(location, what, limits.SETTINGS_BYTES))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or type(error).__name__
        raise InputError(f"{what} {location} is not valid YAML{where}: {problem}") from None
    if not isinstance(content, dict):
        raise InputError(f"{what} {location} must hold keys and values")
    return content


def explain(error: ValidationError) -> str:
    def line(detail: ErrorDetails) -> str:
        key = ".".join(str(part) for part in detail["loc"] if not str(part).startswith("<"))
        message = "is required" if detail["type"] == "missing" else detail["msg"].removeprefix("Value error, ")
        return f"{key}: {message}" if key else message

    return "; ".join(line(detail) for detail in error.errors()[:8])
