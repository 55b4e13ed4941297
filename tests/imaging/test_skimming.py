"""The quick way through ordinary slices, against pydicom's full parse of each."""

import io
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.datadict import keyword_for_tag
from pydicom.tag import Tag

from lesionwise.imaging.dicom import headers, series, skimming
from lesionwise.imaging.dicom.deferred import loaded
from lesionwise.imaging.files import Opener, OutOfReach, list_files
from lesionwise.sources.folder import list_folder
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.synthetic.cohort import save
from tests.imaging import mutations
from tests.phantoms import GRID, ct, image, structures


def listed(folder):
    return [header for file in list_files(str(folder)) for header in headers.read_headers(file)]


def contents(slices):
    return list(Opener().read_each([header.file for header in slices]))


def assert_as_parsed(folder):
    quick = listed(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(headers, "skim", lambda *_: None)
        assert [header._replace(pixels=None) for header in quick] == listed(folder)
    found, expected = (series.read_series(contents(quick), given, suv=False) for given in (quick, ()))
    np.testing.assert_array_equal(found.image.voxels, expected.image.voxels, strict=True)
    assert [own.padding for own in loaded(found.slices)] == [own.padding for own in expected.slices]
    assert (found.acquisition, found.notes) == (expected.acquisition, expected.notes)
    return quick, found.image


@pytest.mark.parametrize("case", ["ibsi_STS_035_CT", "sts_raw_STS_001_MR_oblique", "ibsi_STS_002_PET"])
def test_real_series(unpack, case):
    quick, _ = assert_as_parsed(unpack(case) / "dicom" / "image")
    assert all(header.pixels for header in quick)


@settings(max_examples=25)
@given(
    syntax=st.sampled_from([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]),
    is_signed=st.booleans(),
    bits=st.sampled_from([12, 16]),
    scales=st.lists(st.sampled_from([(1, 0), (1, -1024), (0.5, -3000)]), min_size=1, max_size=2),
    has_overlay=st.booleans(),
)
def test_ways_to_store_pixels(tmp_path_factory, syntax, is_signed, bits, scales, has_overlay):
    folder, slices, expected = tmp_path_factory.mktemp("scan"), ct(), []
    for index, (dataset, plane) in enumerate(zip(slices, image().voxels, strict=True)):
        values = plane if is_signed else plane + 200
        stored = values ^ (2**13 if has_overlay and bits == 12 and index % 3 else 0)
        slope, intercept = scales[index % len(scales)]
        dataset.update({"PixelRepresentation": int(is_signed), "BitsStored": bits, "HighBit": bits - 1})
        dataset.update({"RescaleSlope": slope, "RescaleIntercept": intercept, "PixelData": stored.tobytes()})
        dataset.update({"AcquisitionDate": "20200102", "AcquisitionTime": f"1200{index:02}"})
        dataset.file_meta.TransferSyntaxUID = syntax
        expected.append(values * slope + intercept)
    save(slices, folder)
    _, found = assert_as_parsed(folder)
    for box in (np.s_[2:5, 3:40, :7], np.ix_([0, 1, 9], [0, 18, 19], [4, 5]), np.s_[:, :, :]):
        np.testing.assert_array_equal(found.part(box), np.array(expected)[box])
        assert found.part(box).dtype == found.dtype == found.voxels.dtype


def test_every_attribute_that_is_read_from_a_slice_is_skimmed(tmp_path, monkeypatch):
    """Or slices that differ in a newly used attribute would be taken to be alike."""
    save(ct(), tmp_path)
    asked, contains, get = set(), Dataset.__contains__, Dataset.get
    monkeypatch.setattr(Dataset, "__contains__", lambda own, key: asked.add(key) or contains(own, key))
    monkeypatch.setattr(Dataset, "get", lambda own, key, *rest: asked.add(key) or get(own, key, *rest))
    monkeypatch.setattr(headers, "skim", lambda *_: None)
    series.read_series(contents(listed(tmp_path)), suv=True)
    keywords = {keyword_for_tag(Tag(key)) for key in asked if Tag(key).group not in (0, 2, 0x7FE0)}
    assert "RescaleSlope" in keywords
    assert keywords - {*skimming.OWN, *skimming.SHARED, *skimming.UNUSUAL} <= {"PlanarConfiguration"}  # of colours


def test_a_file_that_was_rewritten_after_its_header_was_read_is_parsed_again(tmp_path):
    slices = ct()
    save(slices, tmp_path)
    before = listed(tmp_path)
    for dataset in slices[1:]:
        dataset.RescaleIntercept = 5
    save(slices, tmp_path)
    found = series.read_series(contents(before), before, suv=False).image.voxels
    np.testing.assert_array_equal(found[1:], image().voxels[1:] + 5)


def test_one_slice_is_parsed_and_an_unused_series_is_never_read_whole(tmp_path, monkeypatch):
    outlined, other = ct(), ct(series="unused", grid=replace(GRID, size=(200, 200, 3)))
    save([*outlined, structures(outlined)], tmp_path / "dicom" / "outlined")
    save(other, tmp_path / "dicom" / "unused")
    store, rules = Store(str(tmp_path / "out")), RoiRules()
    patients = [list_folder(str(tmp_path / "dicom"), rules, store).patients[0] for _ in ("new", "from the cache")]
    read_whole, parsed, read, parse = [], [], Opener.read, series.parse

    def noting(opener, file, most=None):
        read_whole.extend([] if most else [file.parts[-2]])
        return read(opener, file, most)

    monkeypatch.setattr(Opener, "read", noting)
    monkeypatch.setattr(series, "parse", lambda content: parsed.append(content) or parse(content))
    for patient in patients:
        (exam,) = patient.read(rules, set())
        np.testing.assert_array_equal(exam.image.voxels, image().voxels)
    assert (read_whole, len(parsed)) == (2 * 11 * ["outlined"], 2)

    (mask,) = (tmp_path / "dicom" / "outlined").glob("RT*")
    mask.write_bytes(bytes(mask.stat().st_size))
    with pytest.raises(OutOfReach, match="changed"):
        list(patients[1].read(rules, set()))


def written(dataset):
    stream = io.BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def skimmed_afresh(content):
    pattern = list(skimming._latest)
    skimming._latest.clear()
    skimmed = skimming.skim(content[: skimming.HEADER_BYTES], len(content))
    skimming._latest.extend(pattern)
    return skimmed


@settings(max_examples=150)
@given(
    syntax=st.sampled_from([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]),
    keyword=st.sampled_from(["SliceLocation", "RescaleSlope", "AcquisitionNumber", "SliceThickness", "NumberOfFrames"]),
    values=st.lists(st.sampled_from([None, "", "1", "2", "-120"]), min_size=5, max_size=5),
    damage=st.lists(st.tuples(st.integers(128, 1100), st.integers(0, 255)), max_size=2),
)
def test_a_header_that_fits_its_series_pattern_reads_as_if_it_were_parsed(syntax, keyword, values, damage):
    contents = []
    for dataset, value in zip(ct(), values, strict=False):
        dataset.update({} if value is None else {keyword: value})
        dataset.file_meta.TransferSyntaxUID = syntax
        contents.append(bytearray(written(dataset)))
    for place, byte in damage:
        contents[-1][place] = byte
    for content in map(bytes, contents):
        assert skimming.skim(content[: skimming.HEADER_BYTES], len(content)) == skimmed_afresh(content)


def test_few_headers_of_a_real_series_are_parsed(unpack, monkeypatch):
    parsed, parse = [], skimming._parse
    monkeypatch.setattr(skimming, "_parse", lambda start: parsed.append(start) or parse(start))
    quick, _ = assert_as_parsed(unpack("nsclc_LUNG1-002") / "dicom" / "image")
    assert len(parsed) < len(quick) / 10


@pytest.mark.filterwarnings("ignore:::pydicom.valuerep")
@pytest.mark.parametrize("syntax", mutations.SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("case", ["ibsi_STS_035_CT", "sts_raw_STS_001_MR_oblique", "sts_raw_STS_001_PET"])
def test_real_headers_with_faults_read_as_the_full_parser_reads_them(unpack, case, syntax):
    paths = sorted((unpack(case) / "dicom" / "image").iterdir())[:5]
    slices, skimmed = [mutations.elements_of(path, syntax) for path in paths], 0
    for seed in range(60):
        files = mutations.mutated(slices, random.Random(f"{case} {syntax} {seed}"))
        quick, full = mutations.quick_and_full_headers(files)
        assert repr([header._replace(pixels=None) for header in quick]) == repr(full), seed  # as text, for NaN's sake
        # No header shows an attribute that follows compressed pixels, and the whole file's parse does.
        if not syntax.is_compressed and all(header.kind == "image" for header in full):
            assert mutations.image_of(files, quick) == mutations.image_of(files, ()), seed
        skimmed += sum(bool(header.pixels) for header in quick)
    assert skimmed > 100


@pytest.mark.filterwarnings("ignore:::pydicom.valuerep")
@pytest.mark.parametrize("among", [slice(4, None), slice(None)], ids=["in the last slice", "in every slice"])
@pytest.mark.parametrize(
    ("keyword", "fault"),
    [
        ("FileMetaInformationGroupLength", {"value": bytes(6)}),
        ("MediaStorageSOPClassUID", {"vr": "ZZ"}),
        ("SOPInstanceUID", {"value": b"\x00\x001.23"}),
        ("SOPInstanceUID", {"vr": "US"}),
        ("StudyDate", {"value": b"\t20200102 "}),
        ("ImagePositionPatient", {"value": b"\x001\\2\\3"}),
        ("ImagePositionPatient", {"vr": "UT"}),
        ("RescaleSlope", {"value": b"1\\2 "}),
    ],
)
def test_a_malformed_attribute_is_left_to_the_full_parser(tmp_path, keyword, fault, among):
    save(ct()[:5], tmp_path)
    slices = [mutations.elements_of(path, uid.ExplicitVRLittleEndian) for path in sorted(tmp_path.iterdir())]
    slices[among] = [
        [one._replace(**fault) if one.tag == Tag(keyword) else one for one in own] for own in slices[among]
    ]
    quick, full = mutations.quick_and_full_headers(list(map(mutations.file_of, slices)))
    assert quick[among] == full[among]
