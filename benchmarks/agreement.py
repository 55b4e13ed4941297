"""The kernels against PyRadiomics, with both presets, on every real lesion in the test data.

python -m benchmarks.agreement
"""

from dataclasses import replace

from benchmarks.common import ARCHIVES, real_scans, row
from lesionwise.errors import Unusable
from lesionwise.features import kernels, reference
from lesionwise.features.audit import RELATIVE_TOLERANCE, relative_differences
from lesionwise.features.cropping import Cropper
from lesionwise.features.parameters import load_parameters

# Activity in Bq/ml fills 9,000 bins, for which PyRadiomics needs tens of gigabytes. It gets bins 20 times as wide.
TOO_WIDE = ("sts_raw_STS_001_PET", "geady")
NOT_REAL_SCANS = ("ibsi1_digital_phantom", "ibsi1_reference_values", "suv_dro")


def difference(image, mask, parameters, widen):
    cropper = Cropper(image, parameters)
    slow, fast = cropper.crop(mask, itk_only=True), cropper.crop(mask)
    if widen:
        parameters = replace(
            parameters,
            image_types={
                name: {"binWidth": 20 * parameters.settings_for(name)["binWidth"]} for name in parameters.image_types
            },
        )
    expected = reference.extract(slow.voxels, slow.mask, slow.spacing, parameters)
    found = kernels.extract(fast.voxels, fast.mask, fast.spacing, parameters)
    return max(relative_differences(found, expected).values())


def main():
    row("case", "lesion", "preset", "largest relative difference")
    worst = 0
    for case in sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz")):
        for scan in [] if case in NOT_REAL_SCANS else real_scans(case):
            for lesion in scan.lesions:
                for preset in ("aerts", "geady"):
                    try:
                        found = difference(
                            scan.image, lesion.mask, load_parameters(preset), widen=(case, preset) == TOO_WIDE
                        )
                    except Unusable as error:
                        row(case, lesion.name, preset, error)
                    else:
                        row(case, lesion.name, preset, found)
                        worst = max(worst, found)
    assert worst <= RELATIVE_TOLERANCE, worst


if __name__ == "__main__":
    main()
