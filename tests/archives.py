"""Stand-ins on loopback for NBIA and for IDC's bucket, which behave as those are documented to."""

import hashlib
import io
import json
import re
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import idc_index_data
import pandas as pd
import s3fs

from tests.phantoms import box, ct, structures


def as_bytes(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


class Nbia(ThreadingHTTPServer):
    """`faults[uid]` lists what goes wrong with each next request for that series."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/nbia-api/services/v4"
        self.rows, self.files, self.faults, self.downloads = [], {}, defaultdict(list), []
        self.closing, self.active, self.most_active, self.lock = threading.Event(), 0, 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def add(self, datasets, **fields):
        first, files = datasets[0], list(map(as_bytes, datasets))
        self.files[first.SeriesInstanceUID] = files
        copied = {
            name: str(first.get(name)) for name in ("SeriesInstanceUID", "StudyInstanceUID", "PatientID", "Modality")
        }
        credit = {"LicenseName": "CC BY 4.0", "DataDescriptionURI": "https://doi.org/10.0000/synthetic"}
        self.rows.append(
            copied
            | credit
            | {"Collection": "Synthetic-CT", "ImageCount": len(files), "FileSize": sum(map(len, files))}
            | fields
        )
        return first.SeriesInstanceUID

    def add_patient(self, name, seed=0):
        """The UIDs of its CT and RTSTRUCT. It also has a CT that nothing refers to."""
        slices = ct(name, seed=seed)
        self.add(ct(name, "unused"))
        return self.add(slices), self.add([structures(slices, {"GTV": box(x=(5, 12 + seed % 7))})])

    def mirror(self, endpoint, bucket, index):
        """Copy what is here now into a bucket, and write IDC's index of it."""
        fs = s3fs.S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True)
        fs.mkdir(bucket, acl="public-read", region_name="eu-west-1")
        for uid, files in self.files.items():
            for number, content in enumerate(files):
                fs.pipe_file(f"{bucket}/{uid}/{number}.dcm", content, ACL="public-read")
        rows = pd.DataFrame(self.rows)
        rows.assign(
            collection_id="synthetic_ct",
            analysis_result_id=pd.Series("ai_masks", rows.index).where(
                rows.get("ThirdPartyAnalysis", rows["Modality"]) == "yes"
            ),
            instanceCount=rows["ImageCount"],
            series_size_MB=rows["FileSize"] / 1e6,
            series_aws_url=f"s3://{bucket}/" + rows["SeriesInstanceUID"] + "/*",
            license_short_name="CC BY 4.0",
            source_DOI=rows["DataDescriptionURI"].str.removeprefix("https://doi.org/"),
        ).to_parquet(index)
        return fs


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        uid = query.get("SeriesInstanceUID")
        if not query.keys() <= {"Collection", "SeriesInstanceUID"}:
            return self._reply(400, b"Invalid query parameter")
        if url.path.endswith("/getSeries"):
            rows = [row for row in server.rows if query.items() <= row.items()]
            fault = server.faults["getSeries"]
            return (
                self._reply(fault.pop(0), b"")
                if fault
                else self._reply(200, json.dumps(rows).encode() if rows else b"")
            )
        with server.lock:
            server.downloads.append(uid)
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        fault = server.faults[uid].pop(0) if server.faults[uid] else None
        server.closing.wait(0.05)
        with server.lock:
            server.active -= 1
        if fault == "denied":
            return self._reply(400, b"Image with given SeriesInstanceUID is not in public domain.")
        if fault in ("429", "empty"):
            return self._reply(429 if fault == "429" else 200, b"")
        body = _zip(server.files[uid], fault)
        self._reply(200, body[: len(body) // 2] if fault in ("stall", "cut") else body)
        return server.closing.wait(30) if fault == "stall" else None

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)


def _zip(files, fault):
    members = {
        f"{number:08}.dcm": content
        for number, content in enumerate(files[:-1] if fault in ("short", "no hashes") else files, 1)
    }
    if fault == "outside":
        members["../../escaped.dcm"] = members.pop("00000001.dcm")
    digests = {name: hashlib.md5(content + b"x" * (fault == "bad hash")) for name, content in members.items()}
    hashes = [f"{name},{int(md5.hexdigest(), 16):x}" for name, md5 in digests.items()]  # with no leading zeros
    members |= {"LICENSE": b"text"} | (
        {} if fault == "no hashes" else {"md5hashes.csv": "\n".join(["Filename,MD5Hash", *hashes[::-1]])}
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def publish_clinical(endpoint, name, table):
    """As IDC exports a table: its columns respelt, the scans' ID added, and in parts."""
    respelt = table.rename(columns=lambda title: re.sub(r"\W", "", re.sub("[ /-]", "_", title)).lower())
    respelt.insert(0, "dicom_patient_id", table.iloc[:, 0])
    fs = s3fs.S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True)
    if not fs.exists("idc-open-metadata"):
        fs.mkdir("idc-open-metadata", acl="public-read", region_name="eu-west-1")
    release = idc_index_data.__version__.split(".")[0]
    for number, part in enumerate((respelt[:100], respelt[100:])):
        path = f"idc-open-metadata/bigquery_export/idc_v{release}_clinical/{name}/{number:012}.parquet"
        fs.pipe_file(path, part.to_parquet(index=False), ACL="public-read")
