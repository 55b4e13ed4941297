"""Only the slices near a lesion are decoded or fetched. The scans are synthetic."""

from dataclasses import replace

import fsspec
import imagecodecs
import pandas as pd
import pytest
import s3fs
from pydicom import uid
from pydicom.encaps import encapsulate

import lesionwise
from lesionwise.errors import InputError
from lesionwise.synthetic.cohort import save
from tests import services
from tests.phantoms import GRID, ct, structures

LONG = replace(GRID, size=(200, 200, 150))
MEASURED = "^original_|^wavelet"


def write(folder, *, as_jpeg=False, damaged=None):
    slices = ct(grid=LONG)
    for place, dataset in enumerate(slices if as_jpeg else ()):
        stream = imagecodecs.jpeg8_encode(dataset.pixel_array.view("u2"), lossless=True, bitspersample=16)
        dataset.PixelData = encapsulate([stream[:-500] if place == damaged else stream])
        dataset.file_meta.TransferSyntaxUID, dataset["PixelData"].VR = uid.JPEGLosslessSV1, "OB"
    save([*slices, structures(slices)], folder)
    return folder


def features(source):
    return lesionwise.extract(source, rois="GTV").filter(regex=MEASURED)


def test_damage_matters_only_where_the_features_can_feel_it(tmp_path):
    expected = features(write(tmp_path / "plain"))
    pd.testing.assert_frame_equal(
        features(write(tmp_path / "far", as_jpeg=True, damaged=120)), expected, check_exact=True
    )
    for place in (4, 20):  # in the lesion, and within the reach of its spline
        with pytest.raises(InputError, match="no end marker"):
            features(write(tmp_path / str(place), as_jpeg=True, damaged=place))


@pytest.mark.slow
def test_most_of_a_scan_stays_in_its_bucket(s3, tmp_path, monkeypatch):
    bucket = s3fs.S3FileSystem(endpoint_url=s3, skip_instance_cache=True)
    bucket.mkdir("deferred", region_name="eu-west-1")
    bucket.put(f"{write(tmp_path)}/", "deferred", recursive=True)
    with services.counting(s3) as (proxy, traffic):
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": proxy})
        pd.testing.assert_frame_equal(features("s3://deferred"), features(tmp_path), check_exact=True)
    assert 150 < traffic["requests"] < 200
