"""What a radiomic model has to beat: size, stage and the clinical covariates."""

from dataclasses import replace

import numpy as np

from lesionwise.models.specs import RANK_RIDGE, ModelSpec
from lesionwise.models.steps import CHANGE_TERMS
from lesionwise.pooling.patients import Patients
from lesionwise.support.arrays import Floats

VOLUME, PRIMARY_VOLUME, COUNT = "total_volume", "primary_volume", "lesion_count"
_MEASURED = {"longest_diameter": "diameter", "total_tlg": "tlg", "suv_max": "suv_max"}  # each with what it needs
_MEASURED |= {name: name for name in ("volume_change", "later_volume", "response")}
SIZE_BASELINES = (VOLUME, PRIMARY_VOLUME, COUNT, *_MEASURED)
SIZE_ALONE, EVERY_SIZE = SIZE_MODELS = "size_alone", "every_size"
FIRST_SIZE, SIZE_AND_CHANGE = "first_size", "size_and_change"
CLINICAL, CLINICAL_PLUS_VOLUME, CLINICAL_PLUS_RADIOMICS = "clinical", "clinical_plus_volume", "clinical_plus_radiomics"


def baseline(pooling: str, name: str = "") -> ModelSpec:
    return ModelSpec(name or pooling, pooling, "larger_is_worse", fills_gaps=pooling not in ("stage", *_MEASURED))


def size_baselines(patients: Patients) -> list[ModelSpec]:
    """Those that these patients have."""
    names = [VOLUME]
    if patients.lesions.labels.get("primary", np.array(False)).any():
        names.append(PRIMARY_VOLUME)
    if not len(patients) or np.ptp(patients.counts) > 0:
        names.append(COUNT)
    names += [name for name, measure in _MEASURED.items() if measure in patients.lesions.measures]
    return [baseline(name) for name in names]


def size_models(model: ModelSpec) -> list[ModelSpec]:
    """Several sizes together can beat each alone. So: the model less its features, and a model of every size."""
    own = ModelSpec(SIZE_ALONE, CLINICAL, RANK_RIDGE, size_terms=model.size_terms or ("log_total_volume",))
    specs = [own, ModelSpec(EVERY_SIZE, EVERY_SIZE, RANK_RIDGE)]
    return [replace(spec, min_lesions=model.min_lesions, is_hidden=True) for spec in specs]


def change_models(min_lesions: int) -> list[ModelSpec]:
    """The baseline's size, without and with its change."""
    sizes = ("log_total_volume", "log_lesion_count")
    first = ModelSpec(FIRST_SIZE, CLINICAL, RANK_RIDGE, size_terms=sizes, min_lesions=min_lesions, is_hidden=True)
    return [first, replace(first, name=SIZE_AND_CHANGE, size_terms=(*sizes, *CHANGE_TERMS))]


def measured(size: ModelSpec, patients: Patients) -> Floats:
    """A size baseline's number for each patient, or NaN. Nothing is fitted."""
    covered, values = size.covers(patients), np.full(len(patients), np.nan)
    values[covered] = size.method.combine(patients[covered], 1).values[:, 0]
    return values


def joined(model: ModelSpec, rival: ModelSpec) -> ModelSpec:
    """A model's score and a baseline's terms, weighed together."""
    return replace(rival, name=f"{model.name}_plus_{rival.name}", learner="joint_cox", score_of=model, fills_gaps=False)


def clinical_models(radiomic: ModelSpec) -> list[ModelSpec]:
    """The covariates alone, then with size, then with radiomics too. Each has all the terms of the one before."""
    alone = ModelSpec(
        CLINICAL, CLINICAL, radiomic.learner, covariates=True, min_lesions=radiomic.min_lesions, seed=radiomic.seed
    )
    size_terms = radiomic.size_terms or ("log_total_volume",)
    return [
        alone,
        replace(alone, name=CLINICAL_PLUS_VOLUME, size_terms=size_terms),
        replace(
            radiomic, name=CLINICAL_PLUS_RADIOMICS, size_terms=size_terms, covariates=True, same_as="", is_main=False
        ),
    ]
