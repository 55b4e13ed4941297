"""What the report calls each model, sample and feature."""

import re

from lesionwise.analyses.comparison.design import BEST, MAIN
from lesionwise.analyses.comparison.details import RECALIBRATED
from lesionwise.cohort.lesions import CHANGE
from lesionwise.evaluation.baselines import (
    CLINICAL_PLUS_RADIOMICS,
    CLINICAL_PLUS_VOLUME,
    FIRST_SIZE,
    SIZE_ALONE,
    SIZE_AND_CHANGE,
)
from lesionwise.evaluation.verdicts import CROSS_VALIDATION, HELD_OUT, Contest
from lesionwise.features.names import class_of, filter_of, image_of
from lesionwise.pooling.methods import METHODS
from lesionwise.report.listings import capital
from lesionwise.report.wording import Words
from lesionwise.results import Analysis

_TITLES = {
    MAIN: "main model",
    BEST: "best method, chosen in training",
    CLINICAL_PLUS_VOLUME: "covariates and size",
    CLINICAL_PLUS_RADIOMICS: "covariates, size and radiomics",
    RECALIBRATED: "main model, recalibrated (cross-validated)",
    SIZE_ALONE: "the same model on size alone",
    FIRST_SIZE: "the first size",
    SIZE_AND_CHANGE: "size and its change",
    "volume": "total volume",
    "signature_plus_volume": "signature and volume",
    "signature_plus_stage": "signature and stage",
}
_INITIALS = ("Id", "Idm", "Idn", "Idmn", "Imc")
_TERMS = {
    "log_total_volume": "total volume",
    "volume_mm3": "lesion volume",
    "log_lesion_count": "lesion count",
    "log_volume_change": "change in volume",
    "has_new_lesion": "a new lesion",
}


def words_of(analysis: Analysis) -> Words:
    return Words(analysis.trained_in().outcome_name, analysis.kind)


def model_name(name: str) -> str:
    if name.endswith("_shuffled"):
        return f"{model_name(name.removesuffix('_shuffled'))} on shuffled voxels"
    return _TITLES.get(name) or (METHODS[name].title if name in METHODS else name)


def model_title(name: str) -> str:
    return capital(model_name(name))


def contender_name(contest: Contest, analysis: Analysis) -> str:
    main = analysis.comparison and analysis.comparison.main
    return model_name(MAIN if main and contest.model == main.name else contest.model)


def rival_name(contest: Contest) -> str:
    if contest.rival.endswith("_shuffled"):
        return "shuffled voxels"
    return model_name(contest.rival) + " in reverse" * contest.difference.is_reversed


def sample_name(where: str) -> str:
    return capital(where) if where in (CROSS_VALIDATION, HELD_OUT) else f"Cohort {where}"


def term_name(term: str) -> str:
    """Such as "GLCM joint entropy (wavelet-HLH)"."""
    feature, _, rank = term.partition("@")
    if not (kind := class_of(measured := feature.removeprefix(CHANGE))):
        return _TERMS.get(term, term)
    where, _, name = measured.partition(f"_{kind}_")
    words = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Z][a-z])|(?<=D)(?=[A-Z])", " ", name)
    words = re.sub(r"[A-Z][a-z]+", lambda word: word[0].upper() if word[0] in _INITIALS else word[0].lower(), words)
    band = where.removeprefix(f"{image_of(measured)}_") if filter_of(measured) != "original" else ""
    notes = ", ".join(filter(None, [image_of(measured).replace("_", " "), band, rank and f"lesion {rank}"]))
    family = {"firstorder": "intensity", "shape": "", "shape2D": "", "texture": ""}.get(kind, kind.upper())
    return " ".join(filter(None, ["change in" * (measured != feature), family, words, notes and f"({notes})"]))
