"""A review's files through 3D Slicer's own reader and writer. `make slicer-test` installs those, and runs this."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from lesionwise.synthetic.cohort import save
from tests.phantoms import GRID, box, ct, image, structures
from tests.review.studies import NODE, ROIS, Study, features

PYTHON = Path(sys.prefix, "slicer", Path(sys.executable).relative_to(sys.prefix))


@pytest.mark.parametrize("crops", [False, True])
def test_an_oblique_scans_masks_are_edited_in_slicer_and_come_back_by_the_page_or_a_row(tmp_path, open_page, crops):
    grid = replace(GRID, direction=np.reshape(sitk.VersorTransform((0.3, 0.5, 0.8), 0.4).GetMatrix(), (3, 3)))
    slices = ct(grid=grid)
    save([*slices, structures(slices, ROIS, grid=grid)], tmp_path / "dicom")
    study = Study(tmp_path, ())
    study.review()
    for name, drawn in ROIS.items():
        files = *study.folder.rglob("scan.nrrd"), study.mask("P1", name), tmp_path / "seen.json"
        subprocess.check_call([PYTHON, Path(__file__).with_name("in_slicer.py"), *files, str(crops)])
        assert json.loads(files[2].read_text()) == image().voxels[drawn].tolist()
        assert (sitk.ReadImage(files[1]).GetSize() != GRID.size) == crops
    page = open_page(study.folder)
    page.load("load-mask", study.mask("P1", "GTV"))
    page.press("a")
    page.save()
    study.decide("P1", "Node", "replace")
    edited = box(z=(4, 6)), NODE & ~box(z=(6, 7), y=(0, 20), x=(0, 24))
    means = features(study.run())["original_firstorder_Mean"].tolist()
    assert means == pytest.approx([image().voxels[voxels].mean() for voxels in edited])
