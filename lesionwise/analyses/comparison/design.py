"""Which models are compared in which subgroup, and why the others cannot be."""

from dataclasses import dataclass, replace

from lesionwise.errors import InputError, some
from lesionwise.evaluation.baselines import (
    CLINICAL_PLUS_RADIOMICS,
    CLINICAL_PLUS_VOLUME,
    COUNT,
    EVERY_SIZE,
    change_models,
    clinical_models,
    size_baselines,
    size_models,
)
from lesionwise.evaluation.data import ModelData
from lesionwise.models.specs import RANK_RIDGE, ModelSpec, PaperSelection
from lesionwise.models.steps import CHANGE_TERMS
from lesionwise.pooling.methods import METHODS, Family, Method, radiomic_methods
from lesionwise.pooling.patients import Patients
from lesionwise.study import DEFAULT_METHOD, Aggregation, Study

BEST, MAIN = "best_by_cv", "main"


@dataclass(frozen=True)
class Subgroup:
    min_lesions: int
    specs: list[ModelSpec]
    left_out: dict[str, str]  # the reason for each method that has no row
    main: str = ""  # the method that the verdicts rest on, in the widest subgroup


def tested_methods() -> list[str]:
    return [*radiomic_methods(), BEST]


def always_run() -> list[str]:
    baselines = [name for name, method in METHODS.items() if not method.is_radiomic and name != EVERY_SIZE]
    return [*baselines, CLINICAL_PLUS_VOLUME, CLINICAL_PLUS_RADIOMICS]


def family_of(method: str) -> Family:
    if method == BEST:
        return "chosen in training"
    return METHODS[method].family if method in METHODS else "clinical"


def check_methods(methods: list[str] | None) -> list[str]:
    """The radiomic methods asked for, in the standard order. Baselines always run."""
    offered = tested_methods()
    if unknown := [name for name in methods or () if name not in (*offered, *always_run())]:
        raise InputError(f"aggregation.methods: unknown {some(unknown)}; choose from {some(offered, 20)}")
    return [name for name in offered if methods is None or name in methods]


def check_pooling(study: Study) -> None:
    """That each method the study names exists, and has the labels that it needs."""
    needs: list[tuple[str, str, str]] = []  # key, method and cohort
    if aggregation := study.aggregation:
        check_methods(aggregation.methods)
        if aggregation.main_method not in radiomic_methods():
            raise InputError(f"aggregation.main_method: choose from {some(radiomic_methods(), 20)}")
        if METHODS[aggregation.main_method].compares_lesions and aggregation.min_lesions[0] < 2:
            raise InputError(f"aggregation.main_method: {aggregation.main_method!r} needs `min_lesions` of 2 or more")
        needs += [("aggregation.methods", name, aggregation.cohort) for name in aggregation.methods or ()]
        cohorts = [aggregation.cohort, *aggregation.validation]
        needs += [("aggregation.main_method", aggregation.main_method, cohort) for cohort in cohorts]
    if signature := study.signature:
        offered = [name for name in radiomic_methods() if METHODS[name].keeps_names]
        if signature.method not in offered:
            raise InputError(f"signature.method: unknown {signature.method!r}; choose from {some(offered, 20)}")
        cohorts = [signature.train, *signature.validation]
        cohorts += [signature.expression.cohort] if signature.expression else []
        needs += [("signature.method", signature.method, cohort) for cohort in cohorts]
    for key, name, cohort in needs:
        if name in METHODS and (label := METHODS[name].label) and label not in study.cohorts[cohort].labels:
            raise InputError(f"{key}: for {name!r}, cohort {cohort!r} needs a `{label}` pattern under `labels`")


@dataclass(frozen=True)
class Design:
    """What is to be compared, whoever the patients are."""

    methods: dict[str, str | Method]  # by name: a key of METHODS, or the user's own
    chooses_best: bool
    main: str
    judges_main: bool  # or else only the methods are compared
    template: ModelSpec  # all that the radiomic models share
    min_lesions: list[int]

    @classmethod
    def of(cls, settings: Aggregation, seed: int, *, with_main: bool = False) -> "Design":
        wanted = check_methods(settings.methods)
        sizes = ("log_total_volume", "log_lesion_count", *(CHANGE_TERMS if settings.landmark else ()))
        template = ModelSpec(
            "",
            "",
            settings.learner,
            paper_selection(settings) if settings.selection == "geady" else None,
            size_terms=sizes if settings.learner == RANK_RIDGE else (),
            min_icc=settings.min_icc,
            seed=seed,
        )
        methods: dict[str, str | Method] = {name: name for name in wanted if name != BEST}
        return cls(methods, BEST in wanted, settings.main_method, with_main, template, settings.min_lesions)

    def spec(self, name: str, min_lesions: int = 1) -> ModelSpec:
        pooling, is_main = self.methods.get(name, name), name == self.main
        return replace(self.template, name=name, pooling=pooling, min_lesions=min_lesions, is_main=is_main)

    def subgroups(self, data: ModelData) -> list[Subgroup]:
        return [self._subgroup(n, data) for n in self.min_lesions]

    def _subgroup(self, min_lesions: int, data: ModelData) -> Subgroup:
        members = data.subgroup(min_lesions)
        training = data.patients[members & data.training]
        names = list(self.methods)
        if self.judges_main and self.main not in names:
            names.append(self.main)
        listed = [self.spec(name, min_lesions) for name in names]
        reasons = {spec.name: inapplicable(spec.method, min_lesions, training) for spec in listed}
        specs = [spec for spec in listed if not reasons[spec.name]]
        # Everyone who will be scored counts here, since a method that is the same in training may differ on them.
        if data.patients.counts[members].max(initial=0) == 1:
            specs = self._counted_once(specs, data.patients[members])
        main = next((spec for spec in specs if spec.name == self.main), None)
        if self.chooses_best:
            candidates = self._candidates(specs, training, min_lesions)
            if len(candidates) > 1:
                specs.append(replace(candidates[0], name=BEST, candidates=candidates, is_main=False))
            else:
                reasons[BEST] = "it needs two different methods that cover every patient"
        specs += size_baselines(data.patients[members])
        if all(spec.name != COUNT for spec in specs):
            reasons[COUNT] = "every patient has the same number of lesions"
        if training.covariates:
            # The default is pooled as built in, even beside a function of the same name.
            default = replace(self.spec(DEFAULT_METHOD, min_lesions), pooling=DEFAULT_METHOD)
            specs += clinical_models(main or default)
        is_judged = self.judges_main and main is not None and min_lesions == self.min_lesions[0]
        specs += size_models(main) if main and is_judged else []
        specs += change_models(min_lesions) if is_judged and training.has_landmark else []
        left_out = {name: reason for name, reason in reasons.items() if reason}
        return Subgroup(min_lesions, specs, left_out, self.main if is_judged else "")

    def _counted_once(self, specs: list[ModelSpec], patients: Patients) -> list[ModelSpec]:
        """With one lesion each, every built-in method gives that lesion's features."""
        alike = [spec.name for spec in specs if isinstance(spec.pooling, str) and spec.covers(patients).all()]
        first = self.main if self.main in alike else next(iter(alike), "")
        return [replace(spec, same_as=first) if spec.name in alike and spec.name != first else spec for spec in specs]

    def _candidates(self, specs: list[ModelSpec], training: Patients, min_lesions: int) -> tuple[ModelSpec, ...]:
        """The methods that were asked for or, if best_by_cv was asked for alone, all of them."""
        if self.methods:
            offered = [spec for spec in specs if spec.name in self.methods and not spec.same_as]
        elif training.counts.max(initial=0) > 1:
            offered = [self.spec(name, min_lesions) for name in radiomic_methods()]
        else:
            offered = []
        applicable = [spec for spec in offered if not inapplicable(spec.method, min_lesions, training)]
        return tuple(spec for spec in applicable if spec.covers(training).all())


def paper_selection(settings: Aggregation) -> PaperSelection:
    return PaperSelection(settings.volume_correlation, settings.selected_features)


def inapplicable(method: Method, min_lesions: int, patients: Patients) -> str:
    """Why a method cannot be used, or nothing if it can."""
    if method.compares_lesions and min_lesions < 2:
        return "it needs two lesions in every patient"
    if method.label and method.label not in patients.lesions.labels:
        return f"the study file does not set labels.{method.label}"
    if method.label and not method.covers(patients).any():
        return f"no lesion matches the `{method.label}` pattern"
    return ""
