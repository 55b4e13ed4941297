"""Listing and fetching, against stand-ins on loopback and IDC's real offline index."""

import json
import tempfile

import pytest

from lesionwise.errors import DownloadFailed, InputError, RunError
from lesionwise.flows.preview import preview
from lesionwise.sources import remote
from lesionwise.sources.tcia import list_tcia
from lesionwise.study import RoiRules, TciaSource
from tests.command import Command, run_here, write_study
from tests.phantoms import box, ct, structures
from tests.services import free_port

NOWHERE = f"http://127.0.0.1:{free_port()}"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Scratch space, which must be empty after every test. Also, no waiting between attempts."""
    monkeypatch.setattr(remote, "wait_random_exponential", lambda **_: lambda _: 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir()
    yield
    assert not list((tmp_path / "scratch").iterdir())
    assert not list(tmp_path.parent.rglob("escaped.dcm"))


def listing(**source):
    return list_tcia(TciaSource(**{"tcia": "Synthetic-CT", "nbia_url": NOWHERE, "idc_url": NOWHERE} | source))


def voxel_counts(found):
    return [
        lesion.mask.count
        for patient in found.patients
        for scan in patient.read(RoiRules(), set())
        for lesion in scan.lesions
    ]


def test_masks_come_first_and_then_only_the_images_they_name(nbia):
    image, mask = nbia.add_patient("P1")
    found = listing(via="nbia", nbia_url=nbia.url)
    assert voxel_counts(found) == [105]
    assert nbia.downloads == [mask, image]
    assert found.credits == [{"doi": "10.0000/synthetic", "licence": "CC BY 4.0"}]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("429", "HTTP 429"),
        ("stall", "ReadTimeout"),
        ("cut", "damaged"),
        ("empty", "damaged"),
        ("short", "9 files where NBIA lists 10"),
        ("no hashes", "stops short"),
        ("bad hash", "MD5"),
    ],
)
def test_a_passing_fault_is_retried_and_a_lasting_one_gives_no_partial_series(nbia, fault, message):
    image, _ = nbia.add_patient("P1")
    nbia.faults[image] = [fault] * (remote.ATTEMPTS + 1)
    found = listing(via="nbia", nbia_url=nbia.url, timeout_seconds=2 if fault == "stall" else 60)
    with pytest.raises(DownloadFailed, match=message):
        voxel_counts(found)
    assert voxel_counts(found) == [105]
    assert nbia.downloads.count(image) == remote.ATTEMPTS + 2


@pytest.mark.parametrize(("fault", "message"), [("denied", "Data Retriever"), ("outside", "holds a path")])
def test_a_refusal_is_not_retried(nbia, fault, message):
    image, _ = nbia.add_patient("P1")
    nbia.faults[image] = [fault]
    with pytest.raises(DownloadFailed, match=message):
        voxel_counts(listing(via="nbia", nbia_url=nbia.url))


def test_third_party_results_only_when_asked(nbia):
    nbia.add_patient("P1")
    nbia.add(
        [structures(ct("P1"), {"AI": box()}, "AI")],
        ThirdPartyAnalysis="yes",
        DataDescriptionURI="https://doi.org/10.0000/AI",
    )
    counts = [
        listing(via="nbia", nbia_url=nbia.url, third_party=asked).series
        for asked in (False, True, ["10.0000/ai"], ["other"])
    ]
    assert counts == [3, 4, 4, 3]


def test_a_list_or_limit_of_patients(nbia):
    for name in ("P3", "P1", "P2"):
        nbia.add_patient(name)
    for keys, expected in (({"limit": 2}, ["P1", "P2"]), ({"patients": ["p3"]}, ["P3"])):
        assert [patient.patient_id for patient in listing(via="nbia", nbia_url=nbia.url, **keys).patients] == expected
    with pytest.raises(InputError, match="no patient 'P9'"):
        listing(via="nbia", nbia_url=nbia.url, patients=["P9"])


def test_auto_lists_from_nbia_downloads_from_idc_and_outlives_either(nbia, s3, tmp_path):
    image, _ = nbia.add_patient("old")
    bucket = nbia.mirror(s3, "idc-stand-in", tmp_path / "index.parquet")
    new = nbia.add_patient("new")
    source = {"nbia_url": nbia.url, "idc_url": s3, "idc_index": str(tmp_path / "index.parquet")}
    both = listing(**source)
    assert (voxel_counts(both), set(nbia.downloads), both.notices) == ([105, 105], set(new), [])

    nbia.faults["getSeries"] = [503] * remote.ATTEMPTS
    alone = listing(**source)
    assert "IDC's index alone" in alone.notices[0]
    assert [patient.fingerprint for patient in alone.patients] == [both.patients[1].fingerprint]

    revised = next(row for row in nbia.rows if row["SeriesInstanceUID"] == image)
    revised["FileSize"] += 2
    assert listing(**source).patients[1].fingerprint != both.patients[1].fingerprint
    revised["FileSize"] -= 2

    bucket.rm(f"idc-stand-in/{image}/3.dcm")
    with pytest.raises(DownloadFailed, match="9 files where its index lists 10"):
        voxel_counts(listing(via="idc", **source))
    assert voxel_counts(listing(**source)) == [105, 105]


def test_a_misspelt_or_controlled_collection(nbia):
    with pytest.raises(InputError, match=r"Similar names in IDC: 'nsclc_radiomics'.*source: \{dicom"):
        listing(tcia="NSCLC-Radiomix", nbia_url=nbia.url)
    with pytest.raises(RunError, match="NBIA did not answer"):
        listing(via="nbia")


def test_manifests(nbia, tmp_path):
    uids = nbia.add_patient("P1")
    (tmp_path / "a.tcia").write_text(
        "manifestVersion=3.0\r\nListOfSeriesToDownload=\r\n" + "\r\n".join([*uids, "1.2.3"])
    )
    (tmp_path / "b.csv").write_text("Series UID\n" + "\n".join([*uids, "1.2.3"]))
    for name in ("a.tcia", "b.csv"):
        found = listing(tcia=str(tmp_path / name), nbia_url=nbia.url)
        assert (found.series, voxel_counts(found)) == (2, [105])
        assert "1.2.3" in found.exclusions[0].reason
    (tmp_path / "c.csv").write_text("name,drs_uri\nx,drs://example/1\n")
    with pytest.raises(InputError, match="controlled"):
        listing(tcia=str(tmp_path / "c.csv"))


def test_plan_of_crlm_from_the_real_index(shared, tmp_path):
    facts = json.loads(Command()("plan", shared / "studies" / "crlm.yaml", "--json", cwd=tmp_path).stdout)["cohorts"][
        "crlm"
    ]
    assert (facts["patients"], facts["series"], round(facts["download_bytes"] / 1e9, 1), facts["events"]) == (
        197,
        394,
        10.9,
        107,
    )
    assert [path.name for path in tmp_path.iterdir()] == ["scratch"]


@pytest.mark.parametrize("name", ["soft_tissue_sarcoma.tcia", "soft_tissue_sarcoma_digest.xlsx"])
def test_the_real_manifests(shared, name):
    found = listing(tcia=str(shared / "data" / "tcia" / name))
    assert (len(found.patients), found.series, found.exclusions) == (51, 612, [])


def test_a_failed_download_is_retried_next_run_and_nothing_is_fetched_twice(nbia, tmp_path):
    uids = [nbia.add_patient(f"P{number}", number) for number in range(5)]
    nbia.faults[uids[0][0]] = ["denied"]
    source = {"tcia": "Synthetic-CT", "via": "nbia", "nbia_url": nbia.url, "downloads": 1}
    study = write_study(tmp_path / "tcia.yaml", extraction="aerts", cohorts={"c": {"source": source, "rois": "GTV"}})
    first = run_here(study, tmp_path / "out")
    assert (first.work, nbia.most_active) == ((4, 0), 1)
    assert first.exclusions[["patient_id", "stage"]].to_numpy().tolist() == [["P0", "fetch"]]
    assert "doi:10.0000/synthetic, CC BY 4.0" in first.report
    facts = json.loads(preview(str(study), str(tmp_path / "out"), as_json=True))["cohorts"]["c"]
    assert facts["patients_cached"] == 4
    nbia.downloads.clear()
    assert run_here(study, tmp_path / "out").work == (1, 4)
    assert set(nbia.downloads) == set(uids[0])
