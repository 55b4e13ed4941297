"""Truncated and corrupted DICOM: an exclusion or the right answer, never a crash or a hang."""

import resource

import numpy as np
import pytest

from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save
from tests.command import Run
from tests.phantoms import Read, box, ct, image, structures, write_patient

ROIS = [("A", box()), ("B", box(z=(7, 9)))]


def patient(folder, name, kind):
    """Write a patient, and return the path of the file to damage."""
    slices = ct(name)
    masks = dicom.seg(slices, ROIS) if kind == "SEG" else structures(slices, ROIS)
    if kind == "RTSTRUCT with undefined lengths":
        for element in masks.iterall():
            if element.VR == "SQ":
                element.is_undefined_length = True
    save([*slices, masks], folder)
    return next(folder.glob(f"*{(slices[4] if kind == 'CT' else masks).SOPInstanceUID}.dcm"))


@pytest.mark.parametrize("kind", ["CT", "SEG", "RTSTRUCT", "RTSTRUCT with undefined lengths"])
@pytest.mark.slow
def test_no_truncation_gives_a_wrong_lesion(tmp_path, kind):
    write_patient(tmp_path, "sound", {"C": box()})
    path = patient(tmp_path / "damaged", "damaged", kind)
    content = path.read_bytes()
    for length in np.linspace(0, len(content) - 1, 70).astype(int):
        path.write_bytes(content[:length])
        found = Read(tmp_path)
        assert list(found.lesions) == ["C"], length
        assert "damaged" in {exclusion.patient_id for exclusion in found.exclusions}, length


def test_a_wrong_width_does_not_shear_the_image(tmp_path):
    slices = ct()
    for dataset in slices:
        dataset.Columns = 23
    assert "Rows and Columns" in Read(tmp_path, [*slices, structures(slices)]).reason


def test_corrupted_files_under_a_memory_cap(tmp_path, lesionwise):
    rng, names = np.random.default_rng(0), [f"P{number:02}" for number in range(45)]
    write_patient(tmp_path / "dicom", "sound", ROIS)
    for number, name in enumerate(names):
        path = patient(tmp_path / "dicom" / name, name, ("CT", "SEG", "RTSTRUCT")[number % 3])
        content = bytearray(path.read_bytes())
        start = rng.integers(132, 900 if number % 3 == 0 else len(content) - 500)
        # Noise, or 0xFF and 0x7F, which make lengths and sizes of gigabytes.
        content[start : start + 200] = (rng.bytes(200), b"\xff" * 200, b"\x7f" * 200)[number // 3 % 3]
        path.write_bytes(content)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))

    lesionwise(
        "extract", tmp_path / "dicom", "--rois", "A|B", "--params", "aerts", "--out", tmp_path / "out", preexec_fn=cap
    )
    run = Run(tmp_path / "out")
    right = {name: (mask.sum(), pytest.approx(image().voxels[mask].mean())) for name, mask in ROIS}
    excluded = set(zip(run.exclusions["patient_id"], run.exclusions["lesion"], strict=True))
    found = {
        (row.patient_id, row.lesion): (row.voxel_count, row.mean_intensity)
        for row in run.lesions.iloc[:, :9].itertuples()
    }
    assert {lesion: found["sound", lesion] for lesion in "AB"} == right
    for name in names:
        for lesion in "AB":
            assert ({(name, ""), (name, lesion)} & excluded and (name, lesion) not in found) or found.get(
                (name, lesion)
            ) == right[lesion], (name, lesion)
    assert not any("Synthetic^" in reason or str(tmp_path) in reason for reason in run.exclusions["reason"])
