"""Who may go into a model, and why anyone may not. Every way into modelling passes through `Cohort.of`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from lesionwise.cohort.clinical import Clinical
from lesionwise.cohort.fingerprints import Fingerprints, fingerprints, telling_features
from lesionwise.cohort.follow_up import Endpoint
from lesionwise.cohort.lesions import MASK_VOLUME, RECIPE, REVIEWED, LesionTable, beyond_volume, volume_among
from lesionwise.cohort.visits import split_off_follow_up, visits_in, with_named_visits
from lesionwise.errors import Exclusion, InputError, counted, some
from lesionwise.features.names import feature_columns
from lesionwise.features.recipe import Recipe, read_recipe
from lesionwise.sources.patient import require_match
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import RoiRules
from lesionwise.study.clinical import SURVIVAL
from lesionwise.study.sections import matches
from lesionwise.support.arrays import Array
from lesionwise.tables.cells import as_text, fold
from lesionwise.tables.ids import NO_MAP, IdMap

LARGEST_SHARE = 0.5  # of the smaller of two outlines, that may lie in the other
NO_SITE = "the clinical table has no site"
LEARNED_FROM, COPY_OF = (
    "the scan or its features are those of a training patient",
    "its scan or features are the same as",
)


@dataclass(frozen=True)
class Training:
    """What a model remembers of the cohort that it learned from."""

    kinds: list[str]
    recipe: Recipe | None
    fingerprints: Fingerprints | None


@dataclass(frozen=True)
class Cohort:
    """Patients who are fit to be modelled. Everyone else is in the lesions' exclusions."""

    name: str
    lesions: LesionTable
    clinical: Clinical  # for those patients, under the IDs that their lesions have
    rules: RoiRules
    only_listed: tuple[str, ...] = ()  # in the clinical table, but not in the source
    refusal: str = ""  # why the model that is to score this cohort may not
    endpoint_name: str = SURVIVAL

    @classmethod
    def of(
        cls,
        lesions: LesionTable,
        clinical: Clinical | None,
        rules: RoiRules,
        *,
        name: str = "",
        id_map: IdMap = NO_MAP,
        scored_by: Sequence[Training] = (),
    ) -> "Cohort":
        """Raises InputError for what the user must put right. With no outcomes or model, lesions are not pooled."""
        lesions = checked(lesions, rules)
        if clinical or scored_by:
            lesions = _of_one_kind(lesions, scored_by)
            lesions = lesions.without(_measured_otherwise(lesions))
            lesions = lesions.without(_one_tumour_twice(lesions))
        only_listed: tuple[str, ...] = ()
        if clinical:
            clinical, only_listed = matched(clinical, lesions.found_ids, lesions.own_features, id_map)
            lesions = _with_outcomes(lesions, clinical)
        if clinical and clinical.endpoints:
            lesions = lesions.without(_learned_from(lesions, scored_by))
            lesions = lesions.without(_copies(lesions))
        ids = lesions.patient_ids
        admitted = clinical.take(ids) if clinical else Clinical.blank(pd.Index(ids, dtype="str"))
        refusal = next(filter(None, (_other_settings(lesions, training) for training in scored_by)), "")
        return cls(name, _tidied(lesions), admitted, rules, only_listed, refusal)

    def __len__(self) -> int:
        return len(self.clinical.ids)

    @property
    def has_endpoint(self) -> bool:
        return self.endpoint_name in self.clinical.endpoints

    @property
    def outcome_name(self) -> str:
        """The endpoint, in words. One that the study does not name need not be survival, so its columns name it."""
        endpoint = self.clinical.endpoints.get(self.endpoint_name)
        if endpoint and list(self.clinical.endpoints) == [SURVIVAL]:
            return endpoint.keys.name
        return self.endpoint_name.replace("_", " ")

    @property
    def readings(self) -> list[str]:
        """How its tables were read."""
        return [*self.lesions.readings, *(endpoint.reading() for endpoint in self.clinical.endpoints.values())]

    def outcomes(self, patient_ids: Sequence[str] | Array) -> Outcomes:
        return Outcomes.of(self.outcome_table.loc[list(patient_ids)])

    @property
    def outcome_table(self) -> pd.DataFrame:
        return self.clinical.endpoints[self.endpoint_name].table.assign(site=self.clinical.site)

    def for_endpoint(self, name: str) -> "Cohort":
        """The patients who have that outcome. Nobody, in a cohort that has other endpoints only."""
        endpoint = self.clinical.endpoints.get(name)
        return replace(self, endpoint_name=name).only(self.clinical.ids[endpoint.is_known] if endpoint else [])

    def without_holdout(self) -> "Cohort":
        return self.only(self.clinical.ids[~self.clinical.held_out])

    def only(self, patient_ids: Sequence[str]) -> "Cohort":
        rows = self.lesions.rows[self.lesions.rows["patient_id"].isin(patient_ids)]
        return replace(self, lesions=replace(self.lesions, rows=rows), clinical=self.clinical.take(patient_ids))

    def as_training(self, features: Sequence[str] = ()) -> Training:
        """For a model of these `features`."""
        if (key := tuple(features)) not in self._as_training:
            marks = Fingerprints.of(self.lesions, features)
            self._as_training[key] = Training(self.lesions.known_kinds, self.lesions.recipe, marks)
        return self._as_training[key]

    @cached_property
    def _as_training(self) -> dict[tuple[str, ...], Training]:
        """Most of a study's models have the same features."""
        return {}

    def batches(self, factor: str) -> pd.Series:
        """Each patient's site or scanner, in one spelling. Empty where it is unknown."""
        column = self.lesions.rows.reindex(columns=["patient_id", factor]).groupby("patient_id")[factor].first()
        if factor == "site" and self.clinical.site.notna().any():
            column = self.clinical.site
        return as_text(column).map(fold)

    def unfit_to_validate(self, training: "Cohort", combat: str | None = None) -> str:
        """Why a model from `training` cannot be scored here, or nothing if it can."""
        if not self.has_endpoint:
            return "the cohort does not have this endpoint"
        if not len(self):
            reasons = Counter(exclusion.reason for exclusion in self.lesions.exclusions if exclusion.is_of_patient)
            commonest = "".join(f" ({reason})" for reason, _ in reasons.most_common(1))
            return f"cohort {self.name!r} has no patient left with this outcome{commonest}"
        if combat and not (set(self.batches(combat)) & set(training.batches(combat))) - {""}:
            return f"ComBat cannot harmonise a {combat} that it never saw in training"
        return self.refusal

    def outlines_unlike(self, training: "Cohort") -> str:
        """A warning, if one cohort has a tumour for each patient and the other has nodes or metastases too."""
        shares = [(cohort.lesions.rows["patient_id"].value_counts() > 1).mean() for cohort in (training, self)]
        are_counted = all((cohort.lesions.rows["lesion"] != "").all() for cohort in (training, self))
        if not (are_counted and min(shares) <= 0.05 and max(shares) >= 0.25):
            return ""
        return (
            f"The cohorts outline different things: {shares[0]:.0%} of the patients in {training.name!r} have several "
            f"lesions, and {shares[1]:.0%} in {self.name!r}. A model transfers poorly between the two. Use the same "
            "lesions in both, such as the primary tumour alone, by narrowing `rois`."
        )


def common_features(cohorts: Sequence[Cohort]) -> list[str]:
    """Those of the first cohort that most lesions of every other have too."""
    shares = [cohort.lesions.rows[cohort.lesions.features].notna().mean() for cohort in cohorts[1:]]
    volume = volume_among(features := cohorts[0].lesions.features, cohorts[0].name)
    return [name for name in features if name == volume or all(known.get(name, 0) > 0.5 for known in shares)]


def checked(lesions: LesionTable, rules: RoiRules) -> LesionTable:
    """The rows that are lesions; and of several visits, the baseline's."""
    visits = visits_in(lesions, rules) if {"visit", "day"} & set(lesions.rows) else {}
    if visits:
        lesions = with_named_visits(lesions, visits)
    elif "visit" in lesions.rows and (lesions.rows.groupby("patient_id")["visit"].nunique() > 1).any():
        raise InputError(f"{lesions.source}: a patient has several visits; give `visits`, or keep the rows of one")
    listed, lesions = lesions.rows, _selected(lesions, rules.rois)
    refuse_listed_twice(lesions.rows, lesions.source)
    if visits:
        lesions = split_off_follow_up(lesions, listed, visits, rules.match)
    lesions = lesions.without(_unsized(lesions))
    return lesions.without(_featureless(lesions))


def matched(
    clinical: Clinical, patient_ids: list[str], features: Sequence[str], id_map: IdMap
) -> tuple[Clinical, tuple[str, ...]]:
    """The rows of these patients, under these IDs; and the IDs of the other rows."""
    listed_as = id_map.match(patient_ids, clinical.ids.tolist(), clinical.location)
    others = tuple(clinical.ids.difference(list(listed_as.values())))
    clinical = clinical.take(list(listed_as.values()), list(listed_as))
    _refuse_outcomes_as_predictors(features, clinical)
    for endpoint in clinical.endpoints.values():
        refuse_only_events(endpoint, clinical.location)
        _refuse_one_sided_times(endpoint, clinical.location)
    return clinical, others


def require_events(clinical: Clinical, cohort: str) -> None:
    """One endpoint with an event is enough, since a thin one does not stop the others."""
    endpoints = list(clinical.endpoints.values())
    if not any((endpoint.table.dropna()["event"] == 1).any() for endpoint in endpoints):
        keys, table = endpoints[0].keys, endpoints[0].table
        lacks = f"a yes in column {keys.outcome!r}"
        if not keys.outcome:
            lacks = (
                f"an event in column {keys.event!r}, and a time ({table['time'].count()} of {len(table)} have a time)"
            )
        raise InputError(f"{clinical.location}: no patient of cohort {cohort!r} has {lacks}")


def _selected(lesions: LesionTable, pattern: str) -> LesionTable:
    """An empty row has no name. It stays, to be listed as empty."""
    rows, names = lesions.rows, set(lesions.rows["roi"]) - {""}
    if not (lesions.has_names and names):
        return lesions
    require_match(pattern, names, lesions.source)
    wanted = rows["roi"].isin(["", *(name for name in names if matches(pattern, name))])
    counts = rows.groupby("patient_id").size().drop(rows["patient_id"][wanted].unique())
    unmatched = [
        Exclusion(
            patient,
            "",
            "selection",
            f"no ROI matches '{pattern}'; the table has {counted(count, 'row')} for this patient",
        )
        for patient, count in counts.items()
    ]
    return lesions if wanted.all() else replace(lesions, rows=rows[wanted]).without(unmatched)


def refuse_listed_twice(rows: pd.DataFrame, source: str) -> None:
    """As two visits or a careless merge leave them. Their volumes would be summed."""
    keys = rows[["patient_id", "lesion"]]
    repeated = keys[rows.filter(["patient_id", "visit"]).assign(lesion=keys["lesion"].map(fold)).duplicated(keep=False)]
    if len(repeated):
        listed = (f"row {row} ({patient!r}, {lesion!r})" for row, patient, lesion in repeated.itertuples())
        raise InputError(f"{source}: a lesion is listed twice: {some(listed, 6, quote=False)}")


def _unsized(lesions: LesionTable) -> Iterator[Exclusion]:
    """A lesion with features and no volume may be its patient's largest, so the patient is left out with it."""
    rows = lesions.rows[~(lesions.rows[MASK_VOLUME] > 0)]
    is_empty = rows[lesions.features].isna().all(axis=1)
    for row, patient, lesion, size in rows[["patient_id", "lesion", MASK_VOLUME]].itertuples():
        if size <= 0:
            yield Exclusion(patient, lesion, "extraction", "the table's row has no positive volume")
        elif is_empty[row]:
            yield Exclusion(patient, lesion, "extraction", "the table's row has no feature values")
        else:
            yield Exclusion(patient, "", "extraction", f"the table gives no volume for lesion {lesion}")


def _featureless(lesions: LesionTable) -> Iterator[Exclusion]:
    """A lesion with no features still has a size, but a patient needs one that has some."""
    if features := beyond_volume(lesions.features):
        has_any = lesions.rows[features].notna().any(axis=1).groupby(lesions.rows["patient_id"]).any()
        for patient in has_any.index[~has_any]:
            yield Exclusion(patient, "", "extraction", "none of the patient's lesions has feature values")


def _of_one_kind(lesions: LesionTable, scored_by: Sequence[Training]) -> LesionTable:
    """The kind of scan that the model knows stays, or else the commonest."""
    kinds = pd.DataFrame({"patient": lesions.rows["patient_id"], "kind": lesions.kinds}).drop_duplicates()
    kinds = kinds[kinds["kind"] != ""]
    trained = [kind for training in scored_by for kind in training.kinds][:1]
    usual = trained or kinds["kind"].mode().tolist()[:1]
    why = "the model was trained on {}" if trained else "most of the cohort's are {}; see select.modality"
    odd = kinds[~kinds["kind"].isin(usual)].drop_duplicates("patient")
    if odd.empty:
        return lesions
    lesions = lesions.without(
        Exclusion(patient, "", "selection", f"the scan is {kind}, and {why.format(*usual)}")
        for patient, kind in odd.to_numpy()
    )
    features = lesions.rows[feature_columns(lesions.rows.columns)]
    of_other_presets = features.columns[features.isna().all() & (len(features) > 0)]
    return replace(lesions, rows=lesions.rows.drop(columns=of_other_presets))


def _measured_otherwise(lesions: LesionTable) -> Iterator[Exclusion]:
    usual = lesions.recipe
    for text, patients in lesions.rows["patient_id"].groupby(lesions.text(RECIPE)):
        if usual and (recipe := read_recipe(text)) and (unlike := recipe.unlike(usual)):
            reason = f"extracted otherwise than most of the cohort: {some(unlike, quote=False)}"
            yield from (Exclusion(patient, "", "selection", reason) for patient in patients.unique())


def _other_settings(lesions: LesionTable, training: Training) -> str:
    if (recipe := lesions.recipe) and training.recipe and (unlike := recipe.unlike(training.recipe)):
        return (
            f"the lesions were extracted otherwise than the model's ({some(unlike, quote=False)}), so the same "
            "feature measures something else"
        )
    return ""


def _one_tumour_twice(lesions: LesionTable) -> Iterator[Exclusion]:
    """Two outlines that mostly coincide are not two lesions, unless a reader has passed both."""
    rows, reasons = lesions.rows, {}
    keys = dict(zip(rows.index, lesions.keys, strict=True))
    is_passed = dict(zip(lesions.keys, lesions.text(REVIEWED).str.lower() == "true", strict=True))
    for row, parts in lesions.shared_parts.items():
        patient, lesion, volume = rows.loc[row, ["patient_id", "lesion", MASK_VOLUME]]
        for other in sorted({name for part in parts for name in part.lesions}):
            share = sum(part.amounts.get(MASK_VOLUME, 0) for part in parts if other in part.lesions) / volume
            pair = keys[row], keys[row]._replace(lesion=other)
            if share > LARGEST_SHARE + 1e-9 and pair[1] in is_passed and not all(map(is_passed.get, pair)):
                reasons[patient] = (
                    f"ambiguous: {share:.0%} of {lesion} lies inside {other}, so they may be one tumour; narrow "
                    "`rois`, or in a review reject one or accept both"
                )
    return (Exclusion(patient, "", "selection", reason) for patient, reason in reasons.items())


def _refuse_outcomes_as_predictors(features: Sequence[str], clinical: Clinical) -> None:
    """A wide pattern can take in the outcome itself, and the model would then look perfect."""
    told = [column for endpoint in clinical.endpoints.values() for column in endpoint.keys.columns]
    told += ["time", "event", "competing", "outcome"] if told else []
    if leaked := [name for name in clinical.covariates if name in told]:
        raise InputError(f"{some(leaked)} is the outcome, so it cannot also be a predictor")
    clinical_columns = set(map(fold, [*told, *clinical.covariates]))
    if taken := [name for name in features if fold(name) in clinical_columns]:
        raise InputError(f"the pattern for own features takes in {some(taken)}, the name of an outcome or covariate")


def _with_outcomes(lesions: LesionTable, clinical: Clinical) -> LesionTable:
    """A patient gets a row for each endpoint that they lack, and still counts toward the others."""
    unlisted = "no outcome: " * bool(clinical.endpoints) + "the clinical table does not list this ID"
    absent = pd.Index(lesions.patient_ids).difference(clinical.ids)
    lesions = lesions.without(Exclusion(patient, "", "clinical", unlisted) for patient in absent)
    if not clinical.endpoints:
        return lesions
    if clinical.site.notna().any():  # or they would be compared with each other, whichever hospitals they came from
        unplaced = clinical.ids[clinical.site.isna() & clinical.has_any_outcome].intersection(lesions.patient_ids)
        lesions = lesions.without(Exclusion(patient, "", "clinical", NO_SITE) for patient in unplaced)
    gaps = []
    for name, endpoint in clinical.endpoints.items():
        which = f" for {name!r}" if len(clinical.endpoints) > 1 else ""
        for patient, is_absent in endpoint.table[~endpoint.is_known].isna().iterrows():
            lacks = (
                "value"
                if endpoint.keys.outcome
                else " or ".join(is_absent.index[is_absent][:2].drop("competing", errors="ignore"))
            )
            mark = f" (it has {endpoint.codes[patient]!r})" if is_absent["event"] and endpoint.codes[patient] else ""
            gaps.append(
                Exclusion(patient, "", "clinical", f"no outcome{which}: the clinical table has no {lacks}{mark}")
            )
    present = set(lesions.patient_ids)
    rows = lesions.rows[lesions.rows["patient_id"].isin(clinical.ids[clinical.has_any_outcome])]
    return replace(
        lesions, rows=rows, exclusions=lesions.exclusions + [gap for gap in gaps if gap.patient_id in present]
    )


def refuse_only_events(endpoint: Endpoint, location: str) -> None:
    """Patients without an outcome are left out, which biases every result if it depends on the event."""
    keys, event = endpoint.keys, endpoint.table["event"]
    timed = endpoint.table.get("time", pd.Series(0, event.index)).notna()
    if len(marks := endpoint.codes[timed & event.isna()]) > 1 and (event == 1).any() and not (event == 0).any():
        mark = marks.mode()[0]
        listed = "`positive_values`, and `negative_values" if keys.outcome else "`event_values`, and `censored_values"
        raise InputError(
            f"{location}: column {keys.outcome or keys.event!r} is {f'marked {mark!r}' if mark else 'empty'} for "
            f"{len(marks)} patients, and nobody is {'a no' if keys.outcome else 'censored'}, so only those with the "
            f"event would be modelled. If that means no event, give {listed}: [{mark!r}]`"
        )


def _refuse_one_sided_times(endpoint: Endpoint, location: str) -> None:
    keys, (dead, living) = endpoint.keys, untimed(endpoint)
    if differ_plainly(dead, living):
        key, names = ("time", keys.time) if keys.time else ("end", keys.end)
        raise InputError(
            f"{location}: {dead.sum()} of {len(dead)} patients with the event have no follow-up time, against "
            f"{living.sum()} of {len(living)} who are censored, so leaving them out would bias every result. If "
            f"their follow-up is in another column than {some(names or [])}, list both, as `{key}: [first, second]`; "
            "the first that is filled counts. If it is truly unknown, remove their rows"
        )


def untimed(endpoint: Endpoint) -> tuple[pd.Series, pd.Series]:
    """Who lacks a time, among those with the event and among the rest."""
    event = endpoint.table["event"]
    lacks_time = endpoint.table.get("time", pd.Series(0, event.index)).isna()
    return lacks_time[event == 1], lacks_time[event == 0]


def differ_plainly(first: pd.Series, second: pd.Series) -> bool:
    """Whether the shares of true differ: by half, or by a tenth and beyond chance."""
    gap = abs(first.mean() - second.mean())
    if not gap >= 0.1:
        return False
    if gap >= 0.5 and first.sum() + second.sum() >= 3:
        return True
    from scipy.stats import fisher_exact

    return bool(fisher_exact([[side.sum(), (~side).sum()] for side in (first, second)]).pvalue < 0.001)


def _learned_from(lesions: LesionTable, scored_by: Sequence[Training]) -> list[Exclusion]:
    known = [training.fingerprints for training in scored_by if training.fingerprints]
    patients = {patient for marks in known for patient in marks.recognised_in(lesions)}
    return [Exclusion(patient, "", "selection", LEARNED_FROM) for patient in patients]


def _copies(lesions: LesionTable) -> list[Exclusion]:
    """One scan under two IDs would be learned from under one and scored under the other. The first ID stays."""
    first: dict[str, str] = {}
    originals = {}
    for patient, mark in sorted(fingerprints(lesions, telling_features(lesions, lesions.features))):
        if first.setdefault(mark, patient) != patient:
            originals[patient] = first[mark]
    return [
        Exclusion(patient, "", "selection", f"{COPY_OF} patient {original}'s")
        for patient, original in originals.items()
    ]


def _tidied(lesions: LesionTable) -> LesionTable:
    """A `model` exclusion is about a lesion in the results, so it goes when its patient does."""
    kept = set(lesions.patient_ids)
    exclusions = sorted(e for e in lesions.exclusions if e.stage != "model" or e.patient_id in kept)
    return replace(lesions, exclusions=exclusions)
