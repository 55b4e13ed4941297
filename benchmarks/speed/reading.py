"""What a patient costs from compressed slices, beside SimpleITK's reading; and what is fetched from S3."""

import copy
import os
from contextlib import redirect_stderr
from io import StringIO

import imagecodecs
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate
from threadpoolctl import threadpool_limits

import lesionwise
from benchmarks.common import row
from benchmarks.speed import scans
from benchmarks.speed.timing import cpu_seconds
from lesionwise.pipeline import extraction
from lesionwise.support.locations import filesystem
from tests import services

PATIENTS = 4


def compressed(syntax):
    slices = copy.deepcopy(scans.series(scans.CT)[1])
    for dataset in slices:
        if syntax == uid.JPEGLosslessSV1:  # pydicom cannot write it
            stream = imagecodecs.jpeg8_encode(dataset.pixel_array.view("u2"), lossless=True, bitspersample=16)
            dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([stream]), syntax
            dataset["PixelData"].VR = "OB"
        elif syntax.is_compressed:
            dataset.compress(syntax)
    return slices


def _write(folder, lesions, slices=None):
    masks = [scans.lesions(scans.CT, number)[-lesions:] for number in range(PATIENTS)]
    return [scans.write_patient(folder, number, slices=slices, masks=own) for number, own in enumerate(masks)]


def _extract(source):
    with redirect_stderr(StringIO()):
        assert lesionwise.extract(source, rois=".*").filter(like="glcm").notna().all(axis=None)


def decoding(folder, rounds):
    """Each added patient, so without the check against PyRadiomics that a cohort's first few get."""
    extraction.AUDITED_PATIENTS = 0
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    row("slices", "lesions", "a patient, CPU-seconds", "SimpleITK's reading alone", "ratio")
    for syntax in (uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless):
        slices = compressed(syntax)
        for lesions in (1, 4):
            source = folder / f"{syntax}-{lesions}"
            files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(_write(source, lesions, slices)[0] / "image"))
            with threadpool_limits(1):
                ours = cpu_seconds(lambda source=source: _extract(source), rounds) / PATIENTS
            theirs = cpu_seconds(lambda files=files: sitk.ReadImage(files), rounds)
            row(syntax.keyword, lesions, ours, theirs, ours / theirs)


def from_s3(folder):
    """On SeaweedFS, through a proxy that counts."""
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark")
    os.environ.update(keys, AWS_DEFAULT_REGION="eu-west-1", AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1")
    row("lesions", "requests a patient", "MB a patient", "share of the scan")
    with services.seaweedfs(folder / "store") as endpoint, services.counting(endpoint) as (proxy, traffic):
        os.environ["AWS_ENDPOINT_URL"] = proxy
        for lesions in (1, 4):
            _write(source := folder / str(lesions), lesions)
            s3, bucket = filesystem(f"s3://scans-{lesions}")
            s3.mkdir(bucket)
            s3.put(f"{source}/", bucket, recursive=True)
            traffic.clear()
            _extract(f"s3://{bucket}")
            whole = sum(path.stat().st_size for path in source.rglob("*.dcm"))
            row(lesions, traffic["requests"] / PATIENTS, traffic["bytes"] / PATIENTS / 1e6, traffic["bytes"] / whole)
