"""The methods, written from what the run really did. model_text.py has the sentences on models."""

import re
from collections.abc import Iterator

from lesionwise.cohort.admission import Cohort
from lesionwise.errors import counted
from lesionwise.features import controls
from lesionwise.features.names import feature_columns
from lesionwise.features.parameters import Parameters
from lesionwise.report.flow import causes_in_words, lost_before_any_model
from lesionwise.report.listings import capital
from lesionwise.report.over_time import visit_sentences
from lesionwise.report.wording import for_author, listed
from lesionwise.results import Results
from lesionwise.review.applying import Tally
from lesionwise.study.sources import TciaSource
from lesionwise.support.grouping import group
from lesionwise.support.versions import versions

_REFERENCES = {
    "van Griethuysen 2017": "van Griethuysen JJM et al. Cancer Research 77:e104. doi:10.1158/0008-5472.CAN-17-0339",
    "Zwanenburg 2020": "Zwanenburg A et al. Radiology 295:328. doi:10.1148/radiol.2020191145",
    "Geady 2024": "Geady C et al. medRxiv. doi:10.1101/2024.07.04.24309964",
    "Aerts 2014": "Aerts HJWL et al. Nature Communications 5:4006. doi:10.1038/ncomms5006",
    "Welch 2019": "Welch ML et al. Radiotherapy and Oncology 130:2. PMID 30416044",
    "Eisenhauer 2009": "Eisenhauer EA et al. European Journal of Cancer 45:228. doi:10.1016/j.ejca.2008.10.026",
    "Goeman 2005": "Goeman JJ et al. Bioinformatics 21:1950. doi:10.1093/bioinformatics/bti267",
    "Vickers 2006": "Vickers AJ, Elkin EB. Medical Decision Making 26:565. doi:10.1177/0272989X06295361",
    "Johnson 2007": "Johnson WE et al. Biostatistics 8:118. doi:10.1093/biostatistics/kxj037",
    "Subramanian 2005": "Subramanian A et al. PNAS 102:15545. doi:10.1073/pnas.0506580102",
}


_INTERPOLATORS = {"NearestNeighbor": "nearest-neighbour", "Linear": "linear", "BSpline": "cubic B-spline"}
_NUMBERED = {"1": "NearestNeighbor", "2": "Linear", "3": "BSpline"}  # as SimpleITK numbers them
_CLASSES = {"shape": "shape", "shape2D": "2D shape", "firstorder": "first-order"}
_IMAGE_TYPES = {
    "Original": "the unfiltered image",
    "Wavelet": "its wavelet decompositions",
    "LoG": "its Laplacian of Gaussian",
    "SquareRoot": "its square root",
    "LBP2D": "its 2D local binary patterns",
    "LBP3D": "its 3D local binary patterns",
}


def methods_paragraphs(results: Results) -> tuple[list[str], dict[str, str]]:
    """The text, and the works that it cites."""
    closing = f"The analysis used lesionwise {versions()['lesionwise']} with random seed {results.study.seed}."
    parts = [list(_data(results)), [*_extraction(results), *visit_sentences(results)], [closing]]
    if results.analyses:
        from lesionwise.report import model_text  # slow to import

        parts[2:] = [
            list(model_text.endpoint_sentences(results)),
            *model_text.model_sentences(results),
            [*model_text.signature_sentences(results), closing],
        ]
    paragraphs = list(filter(None, map(" ".join, parts)))
    return paragraphs, {key: reference for key, reference in _REFERENCES.items() if key in " ".join(paragraphs)}


def _data(results: Results) -> Iterator[str]:
    if results.study.synthetic:
        yield "All data were synthetic."
    for name, cohort in results.cohorts.items():
        keys, log = results.study.cohorts[name], cohort.lesions.log
        credits = log.listing.credits if log else []
        origin = for_author("source, dates, eligibility and data licence")
        if isinstance(keys.source, TciaSource):
            origin = "from The Cancer Imaging Archive; " + "; ".join(
                f"doi:{credit['doi']}, {credit['licence']}" for credit in credits
            )
        size = f"{counted(len(cohort), 'patient')} with {counted(len(cohort.lesions), 'lesion')}"
        sites = cohort.clinical.site.nunique()
        yield f"Cohort {name} had {size}{f', from {sites:,} sites' * (sites > 1)} ({origin})."
        if lost := lost_before_any_model(results, name):
            yield (
                f"Of {len(cohort) + lost.total():,} patients identified, {lost.total():,} had been excluded "
                f"({causes_in_words(lost)})."
            )
        if citations := [credit["citation"] for credit in credits if credit["citation"]]:
            yield f"Its data are cited as: {'; '.join(citations)}."
        if keys.review:
            yield _review(Tally.of(cohort.lesions))
        if not log:
            yield (
                f"Its {counted(len(cohort.lesions.features), 'feature')} came from an existing table "
                f"({for_author('software, version and extraction settings')})."
            )
        elif cohort.lesions.own_features:
            more = counted(len(cohort.lesions.own_features), "more feature")
            yield f"Another table gave {more} ({for_author('how they were made, and that no outcome was used')})."


def _review(tally: Tally) -> str:
    whole = f" The review also excluded {counted(tally.patients_rejected, 'patient')} whole."
    return (
        f"Before analysis, {for_author('who, and whether blind to outcome')} reviewed "
        f"{counted(tally.reviewed, 'outline')}: {tally.rejected:,} rejected, {tally.corrected:,} corrected and "
        f"{tally.kept:,} kept as drawn.{whole if tally.patients_rejected else ''}"
    )


def _extraction(results: Results) -> Iterator[str]:
    imaged = {name: results.cohorts[name] for name in results.logs if len(results.cohorts[name])}
    if not imaged:
        return
    yield (
        f"Lesions were outlined by {for_author('who, how, and whether blind to outcome')}, and each became a mask on "
        "its image's own grid."
    )
    described = group(imaged, lambda name: " ".join(_measurement(imaged[name])))
    for text, names in described.items():
        yield text if len(described) == 1 else f"In {' and '.join(names)}: {text}"
    pyradiomics = f"PyRadiomics (pyradiomics-bhklab {versions()['pyradiomics-bhklab']}; van Griethuysen 2017)"
    checked = sum(len(log.audits) for log in results.logs.values())
    if all(log.extraction.engine == "kernels" for log in results.logs.values()):
        agreed = f", and agreed with it to a relative error of 1e-6 in {counted(checked, 'sampled lesion')}"
        if any(own.follows_ibsi for cohort in imaged.values() for own in cohort.lesions.settings.values()):
            agreed += ", given the same resampling and grey levels"
        yield f"Features were computed by a reimplementation of {pyradiomics}{agreed * bool(checked)}."
    else:
        yield f"Features were computed by {pyradiomics}."
    if any(cohort.lesions.shuffled is not None for cohort in imaged.values()):
        yield (
            "As a negative control, extraction and modelling were repeated with the voxels shuffled inside each "
            "lesion (after Welch 2019)."
        )
    if any(len(checks.perturbation) for checks in results.checks.values()):
        yield (
            f"Stability was the ICC(2,1) over {results.study.checks.perturbations} perturbations of each "
            "patient's largest lesion "
            f"(shifts up to {controls.SHIFT_VOXELS} voxel, rotations up to {controls.ROTATION_DEGREES}°, "
            f"volume changes up to {controls.VOLUME_CHANGE:.0%}, and noise at the image's own level)."
        )


def _measurement(cohort: Cohort) -> Iterator[str]:
    lesions, named = cohort.lesions.rows, cohort.rules.images
    if "tlg" in lesions:
        yield (
            "PET values were SUV by body weight. On the PET's own grid, SUVpeak was the highest mean of a 1 ml ball "
            "centred in the lesion, metabolic volume was thresholded at 41% of SUVmax, and total lesion glycolysis "
            "was the whole outline's volume times its mean SUV."
        )
    elif any("PT" in kind for kind in cohort.lesions.known_kinds):
        yield f"PET values were used as stored ({for_author('their units')})."
    if len(named) > 1:
        outlined = " or ".join(lesions["outlined_on"].value_counts().index)
        yield (
            f"Each lesion was measured on {' and '.join(named)}, and its shape on {outlined} alone. Outlines were "
            "carried from there through the shared frame of reference, without registration."
        )
        if any(note.code == "own_outline" for notes in cohort.lesions.notes.values() for note in notes):
            yield "An image in another frame of reference was measured in its own outlines."
    settings = cohort.lesions.settings
    for name, parameters in settings.items():
        images = f"The {name} images" if len(settings) > 1 else "Images"
        yield _settings(images, parameters.without_shape() if len(named) > 1 else parameters)
    if any(parameters.follows_ibsi for parameters in settings.values()):
        yield (
            "Resampling, discretisation and features followed the IBSI standard (Zwanenburg 2020), under PyRadiomics' "
            "names. Total energy, MCC and the 2D diameters have no IBSI definition."
        )
    else:
        yield (
            "Resampling, discretisation and feature definitions were PyRadiomics', which depart from the IBSI standard."
        )
    for name, region in cohort.lesions.regions.items():
        others = ", excluding other lesions" * bool(region.outside_mm)
        yield f"Intensity and texture were also measured in a rim of {region} each lesion's edge (“{name}”){others}."
    yield f"This gave {counted(len(feature_columns(lesions.columns)), 'feature')} for each lesion."


def _settings(images: str, parameters: Parameters) -> str:
    setting, steps = parameters.setting, []
    if setting["normalize"]:
        steps.append(f"z-score normalised over each scan and scaled by {setting['normalizeScale']}")
    if parameters.resamples:
        spacing = " \u00d7 ".join(f"{step:g}" if step else "native" for step in setting["resampledPixelSpacing"])
        kind = _NUMBERED.get(str(setting["interpolator"]), str(setting["interpolator"]).removeprefix("sitk"))
        how = _INTERPOLATORS.get(kind) or re.sub("(?<=[a-z])(?=[A-Z])", " ", kind)
        steps.append(f"resampled to {spacing} mm by {how} interpolation")
    text = f"{images} were {', then '.join(steps) or 'not resampled'}."
    if bounds := setting["resegmentRange"]:
        units = {"sigma": " standard deviations of the mean", "relative": " of the maximum"}.get(
            setting.get("resegmentMode", ""), ""
        )
        kept = f"from {min(bounds):g} to {max(bounds):g}" if len(bounds) > 1 else f"from {bounds[0]:g}"
        text += f" Masks were resegmented to intensities {kept}{units}."
    classes = listed([_CLASSES.get(kind, kind.upper()) for kind in parameters.features])
    by_binning = group(parameters.image_types, lambda name: _binning(parameters.settings_for(name)))
    on = [
        f"{listed([_image_type(name, parameters) for name in names])}, with {binning}"
        for binning, names in by_binning.items()
    ]
    return f"{text} {capital(classes)} features were computed on {'; and on '.join(on)}."


def _image_type(name: str, parameters: Parameters) -> str:
    settings, text = parameters.settings_for(name), _IMAGE_TYPES.get(name, f"its {name.lower()}")
    if name == "LoG":
        return f"{text} (sigma {listed([f'{sigma:g}' for sigma in settings.get('sigma', ())])} mm)"
    return f"{text} ({settings.get('wavelet', 'coif1')})" if name == "Wavelet" else text


def _binning(settings: dict[str, object]) -> str:
    return (
        f"{settings['binCount']} bins"
        if settings.get("binCount")
        else f"a fixed bin width of {settings.get('binWidth', 25)}"
    )
