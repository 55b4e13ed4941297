"""What a radiomic model has to beat: size, stage and the clinical covariates."""

from dataclasses import replace

from lesionwise.survival.specs import ModelSpec

VOLUME, COUNT = "total_volume", "lesion_count"
CLINICAL, CLINICAL_PLUS_VOLUME, CLINICAL_PLUS_RADIOMICS = "clinical", "clinical_plus_volume", "clinical_plus_radiomics"


def baseline(pooling: str, name: str = "") -> ModelSpec:
    return ModelSpec(name or pooling, pooling, "larger_is_worse", fills_gaps=pooling != "stage")


def joined(model: ModelSpec, rival: ModelSpec) -> ModelSpec:
    """A model's score and a baseline's terms, weighed together."""
    return replace(rival, name=f"{model.name}_plus_{rival.name}", learner="joint_cox", score_of=model, fills_gaps=False)


def clinical_models(radiomic: ModelSpec) -> list[ModelSpec]:
    """The covariates alone and with size, fitted by the same learner as `radiomic`."""
    alone = ModelSpec(CLINICAL, CLINICAL, radiomic.learner, covariates=True, seed=radiomic.seed)
    return [alone, replace(alone, name=CLINICAL_PLUS_VOLUME, size_terms=("log_total_volume",))]
