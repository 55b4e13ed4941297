"""Listing and fetching, against stand-ins on loopback and IDC's real offline index."""

import hashlib
import json
import os
import ssl
import tempfile
import time

import pandas as pd
import pytest

from lesionwise.errors import DownloadFailed, InputError, RunError
from lesionwise.flows.preview import preview
from lesionwise.sources import idc, remote
from lesionwise.sources.tcia import list_tcia
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.study.sources import TciaSource
from tests.archives import publish_clinical
from tests.command import Command, run_here, write_study
from tests.paths import ROOT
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
    assert found.credits == [{"doi": "10.0000/synthetic", "licence": "CC BY 4.0", "citation": ""}]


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
@pytest.mark.slow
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
        for asked in (False, True, ["10.0000/ai"], ["https://doi.org/10.0000/AI"])
    ]
    assert counts == [3, 4, 4, 4]
    with pytest.raises(InputError, match=r"no analysis result 'other'. It has: '10.0000/ai'"):
        listing(via="nbia", nbia_url=nbia.url, third_party=["other"])


@pytest.mark.slow
def test_masks_that_only_idc_holds_are_there_whether_or_not_nbia_answers(nbia):
    """NBIA's stand-in lists what the real index has as CRLM's own series."""
    source = {"tcia": "Colorectal-Liver-Metastases", "nbia_url": nbia.url}
    for series in (series for patient in listing(via="idc", **source).patients for series in patient.series):
        names = {"SeriesInstanceUID": series.uid, "PatientID": series.patient_id, "Modality": series.modality}
        nbia.rows.append(names | {"Collection": source["tcia"], "ImageCount": series.files, "FileSize": series.size})
    source["third_party"] = ["bamf_aimi_annotations"]
    answered, from_idc = listing(**source), listing(via="idc", **source)
    nbia.faults["getSeries"] = [503] * remote.ATTEMPTS
    down = listing(**source)
    assert (answered.series, answered.notices, len(down.notices)) == (394 + 224, [], 1)
    assert len({tuple(patient.fingerprint for patient in own.patients) for own in (answered, from_idc, down)}) == 1
    assert [credit["citation"][:12] for credit in answered.credits] == ["Van Oss, J.,", "Simpson, A. "]
    with pytest.raises(InputError, match=r"no analysis result 'bamf_aimi_anotations'. It has: 'bamf_aimi_annotations'"):
        listing(**source | {"third_party": ["bamf_aimi_anotations"]})


@pytest.mark.slow
def test_an_outage_of_nbia_takes_nobody_out_of_a_cohort(nbia, tmp_path):
    nbia.add_patient("P1")
    source, store = TciaSource(tcia="Synthetic-CT", nbia_url=nbia.url, idc_url=NOWHERE), Store(str(tmp_path / "out"))
    before = list_tcia(source, store=store)
    nbia.faults["getSeries"] = [503] * remote.ATTEMPTS
    during = list_tcia(source, store=store)
    assert (during.patients, "from an earlier run" in during.notices[0]) == (before.patients, True)
    os.utime(next((tmp_path / "out").rglob("listings/*/*")), (0, time.time() - 31 * 86400))
    nbia.faults["getSeries"] = [503] * remote.ATTEMPTS
    with pytest.raises(RunError, match="IDC's index does not have it"):
        list_tcia(source, store=store)


@pytest.mark.slow
def test_without_nbia_a_revised_series_comes_from_idc(nbia, s3, tmp_path):
    image, _ = nbia.add_patient("P1")
    nbia.mirror(s3, "idc-before-revision", tmp_path / "index.parquet")
    next(row for row in nbia.rows if row["SeriesInstanceUID"] == image)["FileSize"] += 2
    source = {"tcia": "Synthetic-CT", "nbia_url": nbia.url, "idc_url": s3, "idc_index": str(tmp_path / "index.parquet")}
    study = write_study(tmp_path / "tcia.yaml", extraction="aerts", cohorts={"c": {"source": source, "rois": "GTV"}})
    list_tcia(TciaSource(**source), store=Store(str(tmp_path / "out")))
    nbia.faults["getSeries"] = [503] * remote.ATTEMPTS
    during = run_here(study, tmp_path / "out")
    assert len(during.lesions) == 1
    assert "TCIA has revised 1 series since IDC copied them" in during.report
    assert not nbia.downloads
    run_here(study, tmp_path / "out")
    assert nbia.downloads == [image]


def test_lung1s_download_leaves_out_the_masks_that_are_not_wanted():
    source = TciaSource(tcia="NSCLC-Radiomics", via="idc")
    found = [list_tcia(source, RoiRules(select={"mask_type": kind})) for kind in (None, "RTSTRUCT")]
    assert [round(sum(own.download_bytes.values()) / 1e9, 1) for own in found] == [35.8, 27.5]
    (credit,) = found[1].credits
    assert "Gillies, R. J., & Lambin, P. (2019). Data From NSCLC-Radiomics (Version 4)" in credit["citation"]


def test_a_hash_without_its_leading_zeros_still_matches(nbia):
    for seed in range(3):
        nbia.add_patient(f"P{seed}", seed)
    assert len(voxel_counts(listing(via="nbia", nbia_url=nbia.url))) == 3
    sent = [content for uid in nbia.downloads for content in nbia.files[uid]]
    assert any(hashlib.md5(content).hexdigest().startswith("0") for content in sent)


def test_a_certificate_that_is_not_trusted_is_named_with_its_remedy(nbia, tmp_path, monkeypatch):
    from distributed import Security

    keys, pem = Security.temporary(), tmp_path / "self-signed.pem"
    pem.write_text(keys.tls_scheduler_cert + keys.tls_scheduler_key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    accept = nbia.get_request

    def accept_with_tls():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    monkeypatch.setattr(nbia, "get_request", accept_with_tls)
    address = f"https://127.0.0.1:{nbia.server_port}"
    with pytest.raises(RunError, match=r"NBIA's certificate verify failed: self.signed.*SSL_CERT_FILE"):
        listing(via="nbia", nbia_url=address)
    with pytest.raises(RunError, match=r"IDC's certificate verify failed: self.signed.*AWS_CA_BUNDLE"):
        idc.clinical_table(TciaSource(tcia="any", idc_url=address), "any")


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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("lung1", "nsclc_radiomics_clinical", (422, 373, 27.5)),
        ("crlm", "colorectal_liver_metastases_clinical", (197, 107, 10.9)),
    ],
)
def test_a_ready_study_takes_its_clinical_table_from_idc(shared, s3, tmp_path, name, table, expected):
    publish_clinical(s3, table, pd.read_csv(shared / "data" / "tables" / f"{name}_clinical.csv"))
    ready = (ROOT / "studies" / f"{name}.yaml").read_text().replace("{tcia:", f"{{via: idc, idc_url: '{s3}', tcia:")

    def plan(text):
        (tmp_path / "study.yaml").write_text(text)
        return json.loads(preview(str(tmp_path / "study.yaml"), str(tmp_path / "out"), as_json=True))["cohorts"][name]

    facts = plan(ready)
    assert (facts["patients_with_outcome"], facts["events"], round(facts["download_bytes"] / 1e9, 1)) == expected
    with pytest.raises(InputError, match=f"Similar names: '{table}'"):
        plan(ready.replace("_clinical", "_clinic"))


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
