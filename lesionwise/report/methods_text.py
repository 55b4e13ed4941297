"""A methods paragraph and checklist facts, written from what the run really did."""

from collections.abc import Iterator

from lesionwise.aggregation.design import BEST, tested_methods
from lesionwise.errors import counted
from lesionwise.evaluation.splits import FOLDS
from lesionwise.features import altered
from lesionwise.features.names import feature_columns
from lesionwise.pooling.methods import METHODS
from lesionwise.results import Results, versions
from lesionwise.signature.selection import Choice
from lesionwise.stats.ranks import MOST_COMMON_SHARE
from lesionwise.study import TciaSource
from lesionwise.survival.specs import PaperSelection

_REFERENCES = {
    "van Griethuysen 2017": "van Griethuysen JJM et al. Cancer Research 77:e104. doi:10.1158/0008-5472.CAN-17-0339",
    "Geady 2024": "Geady C et al. medRxiv. doi:10.1101/2024.07.04.24309964",
    "Aerts 2014": "Aerts HJWL et al. Nature Communications 5:4006. doi:10.1038/ncomms5006",
    "Welch 2019": "Welch ML et al. Radiotherapy and Oncology 130:2. PMID 30416044",
    "Johnson 2007": "Johnson WE et al. Biostatistics 8:118. doi:10.1093/biostatistics/kxj037",
    "Subramanian 2005": "Subramanian A et al. PNAS 102:15545. doi:10.1073/pnas.0506580102",
}
_LEARNERS = {
    "ridge_cox": "a ridge Cox model, with the penalty chosen from 1 to 10,000 by five-fold search",
    "elastic_net_cox": (
        "an elastic-net Cox model (equal lasso and ridge parts), with the penalty chosen by five-fold search"
    ),
    "random_survival_forest": "a random survival forest of 100 trees",
}


def for_author(what: str) -> str:
    return f"[AUTHOR: {what}]"


def methods_paragraph(results: Results) -> tuple[str, dict[str, str]]:
    """The text, and the works that it cites."""
    closing = f"The analysis used lesionwise {versions()['lesionwise']} with random seed {results.study.seed}."
    text = " ".join([*_data(results), *_extraction(results), *_aggregation(results), *_signature(results), closing])
    return text, {key: reference for key, reference in _REFERENCES.items() if key in text}


def _data(results: Results) -> Iterator[str]:
    if results.study.synthetic:
        yield "All data were synthetic."
    for name, cohort in results.cohorts.items():
        source, credits = cohort.spec.source, cohort.listing.credits
        origin = for_author("source, dates, eligibility and data licence")
        if isinstance(source, TciaSource):
            origin = "from The Cancer Imaging Archive; " + "; ".join(
                f"doi:{own['doi']}, {own['licence']}" for own in credits
            )
        yield f"Cohort {name} had {len(cohort.clinical):,} patients with {len(cohort.lesions):,} lesions ({origin})."
        if not cohort.spec.has_images:
            count = len(feature_columns(cohort.lesions.columns))
            yield (
                f"Its {count:,} features came from an existing table "
                f"({for_author('software, version and extraction settings')})."
            )


def _extraction(results: Results) -> Iterator[str]:
    imaged = {
        name: cohort for name, cohort in results.cohorts.items() if cohort.spec.has_images and len(cohort.lesions)
    }
    if not (imaged and (parameters := results.parameters)):
        return
    setting, first = parameters.setting, next(iter(imaged.values()))
    yield (
        f"Lesions were outlined by {for_author('who, how, and whether blind to outcome')}, and each became a mask on "
        "its image's own grid."
    )
    if setting["normalize"]:
        yield f"Intensities were normalised over each image and scaled by {setting['normalizeScale']}."
    spacing = " \u00d7 ".join(f"{step:g}" if step else "native" for step in setting["resampledPixelSpacing"] or ())
    yield (
        f"Images were resampled to {spacing} mm ({setting['interpolator']})."
        if parameters.resamples
        else "Images were not resampled."
    )
    if setting["resegmentRange"]:
        yield f"Masks were resegmented to {setting['resegmentRange']} ({setting.get('resegmentMode', 'absolute')})."
    images = ", ".join(f"{name} ({_binning(parameters.settings_for(name))})" for name in parameters.image_types)
    count = len(feature_columns(first.lesions.columns))
    yield (
        f"For each lesion {count:,} features were computed ({', '.join(parameters.features)}) on these images: "
        f"{images}."
    )
    pyradiomics = f"PyRadiomics (pyradiomics-bhklab {versions()['pyradiomics-bhklab']}; van Griethuysen 2017)"
    checked = sum(len(cohort.extracted.audits) for cohort in imaged.values())
    if first.extracted.engine == "kernels":
        yield f"Values came from compiled kernels that follow {pyradiomics}" + (
            f", and agreed with it to 1e-6 on {checked} sampled lesions." if checked else "."
        )
    else:
        yield f"Values came from {pyradiomics}."
    if any(cohort.extracted.shuffled is not None for cohort in imaged.values()):
        yield (
            "As a negative control, extraction and modelling were repeated with the voxels shuffled inside each "
            "lesion (after Welch 2019)."
        )
    if any(len(checks.perturbation) for checks in results.checks.values()):
        yield (
            f"Stability was the ICC(2,1) over {results.study.checks.perturbations} perturbations of each "
            "patient's largest lesion "
            f"(shifts up to {altered.SHIFT_VOXELS} voxel, rotations up to {altered.ROTATION_DEGREES}°, "
            f"volume changes up to {altered.VOLUME_CHANGE:.0%}, and noise at the image's own level)."
        )


def _binning(settings: dict[str, object]) -> str:
    return f"{settings['binCount']} bins" if settings.get("binCount") else f"bin width {settings.get('binWidth', 25)}"


def _aggregation(results: Results) -> Iterator[str]:
    if not (results.comparison and (spec := results.study.aggregation)):
        return
    table = results.comparison.table.dropna(subset="c_index")
    if table.empty:
        yield "There were too few patients or events to compare ways of combining lesions."
        return
    methods = [name for name in tested_methods() if name in set(table["method"])]
    subgroups = ", ".join(map(str, table["min_lesions"].unique()))
    yield (
        f"Lesions were combined by {', '.join(methods)} (Geady 2024, with additions), in subgroups by least number of "
        "lesions "
        f"({subgroups})."
    )
    yield (
        f"Models were evaluated by {FOLDS}-fold cross-validation over patients, run {counted(spec.repeats, 'time')} "
        "and "
        "stratified by event and lesion count."
    )
    steps = [f"features with an ICC under {spec.min_icc} were dropped"] * bool(spec.min_icc)
    steps += [f"ComBat was fitted by {spec.combat} (Johnson 2007)"] * bool(spec.combat)
    steps += [
        "missing numbers were set to the median",
        f"features with one value in {MOST_COMMON_SHARE:.0%} of patients or an absolute Spearman correlation with "
        f"volume over {PaperSelection().volume_correlation} were dropped",
        "the rest were standardised",
    ]
    if any(not METHODS[name].compares_lesions for name in methods if name != BEST) or BEST in methods:
        steps.append(
            f"up to {PaperSelection().count} were selected by mRMR"
            + " (except for the cosine methods)" * any("cosine" in name for name in methods)
        )
    yield f"Inside each training fold, {', '.join(steps)}, and {_LEARNERS[spec.learner]}, was fitted."
    if (clinical := results.study.cohorts[spec.cohort].clinical) and clinical.covariates:
        yield (
            f"Clinical models used {', '.join(clinical.covariates)} (categories as indicators), alone, with volume "
            "and with radiomics."
        )
    if BEST in methods:
        yield f"For {BEST}, an inner three-fold cross-validation chose the method."
    yield (
        "Harrell's C was computed from pairs within folds. Its 95% intervals, and those of paired differences, came "
        "from "
        "the jackknife over patients, widened by √2 for cross-validation. Superiority to total volume was corrected "
        "for "
        "all methods and subgroups by the maximum statistic."
    )
    if spec.holdout:
        yield f"Patients with {spec.holdout.column} = {' or '.join(spec.holdout.values)} were held out and scored once."


def selection_sentence(choice: Choice | None) -> str:
    if not (choice and choice.candidates):
        return "The study file fixed the features."
    pool = f"all {choice.candidates:,} features, since there is no stability cohort"
    if choice.stable_by:
        pool = f"the {choice.candidates} most stable features by {' and '.join(choice.stable_by).replace('_', '-')}"
    absent = f" None of them is in the group {' or '.join(choice.empty_groups)}." if choice.empty_groups else ""
    return f"The best feature of each group was chosen from {pool}.{absent}"


def _signature(results: Results) -> Iterator[str]:
    if not (results.signature and (model := results.signature.model) and (spec := results.study.signature)):
        return
    features = ", ".join(term.name for term in model.terms)
    yield (
        f"A signature of {features} (after Aerts 2014; lesions combined by {model.method}) was fitted to {spec.train} "
        "by unpenalised Cox regression."
    )
    yield selection_sentence(results.signature.choice)
    yield (
        f"It was then frozen and scored in {', '.join(spec.validation)}, with jackknife intervals."
        if spec.validation
        else "It was not validated."
    )
    if "gene_sets" in results.signature.tables:
        yield (
            f"Gene sets were tested by pre-ranked GSEA (Subramanian 2005; gseapy {versions()['gseapy']}) on each "
            "feature's Spearman correlation with expression."
        )


def checklist(results: Results) -> list[tuple[str, str]]:
    """What CLEAR and TRIPOD ask for: where the run has it, or a mark where only the author can."""
    study = results.study
    outcomes = [
        f"{name}: event in “{clinical.event}”, time from “{clinical.follow_up}”"
        for name, cohort in study.cohorts.items()
        if (clinical := cohort.clinical)
    ]
    internal = ["repeated cross-validation"] * bool(study.aggregation) + ["a held-out set"] * bool(
        study.aggregation and study.aggregation.holdout
    )
    external = study.signature.validation if study.signature else []
    scanners = any(len(checks.scanners) for checks in results.checks.values())
    return [
        ("Design, setting, dates, eligibility", for_author("not known to the run")),
        ("Ethics, consent, registration, funding", for_author("not known to the run")),
        (
            "Participant flow",
            f"{counted(len(results.exclusions), 'exclusion')}; Patient flow gives every cause",
        ),
        ("Outcome", f"{'; '.join(outcomes) or 'none'}. {for_author('its definition and time origin')}"),
        ("Sample size", f"See Cohorts. {for_author('how it was decided')}"),
        (
            "Scanners and protocol",
            ("See Scanners. " if scanners else "") + for_author("protocol, contrast and timing"),
        ),
        (
            "Segmentation",
            "; ".join(f"{name}: ROIs matching {cohort.rois}" for name, cohort in study.cohorts.items())
            + f". {for_author('readers and their agreement')}",
        ),
        ("Preprocessing and features", "See the paragraph above; provenance.json has every setting"),
        (
            "Missing data",
            "Patients without an outcome were excluded. In cross-validation, missing numbers took the training "
            "median, and a missing category set no indicator",
        ),
        (
            "Validation",
            f"Internal: {', '.join(internal) or 'none'}. Other cohorts: {', '.join(external) or 'none'}",
        ),
        ("Leakage", "Every learned step was fitted on training patients alone"),
        ("Full model", "Each Cox model's weights, scaling and baseline hazard are in models/"),
        ("Software", ", ".join(f"{name} {number}" for name, number in versions().items())),
        ("Data and code availability", for_author("where others can get them")),
    ]
