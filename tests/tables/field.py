"""The field cases that are tables, as a study's cohorts."""

import json

READ = [
    *("complex_cells", "ditto_marks", "prefixed_some", "r_write_table", "redcap", "slicer_table", "split_follow_up"),
    *("spss_csv", "thousands_as_text", "thousands_unused_column"),
]
REFUSED = {
    "placeholder_date": r"placeholder.*row 9 \('9999-12-31'\)",
    "split_follow_up": r"0 of 62 patients with the event have no follow-up time, against 58 of 58.*`end: \[",
}


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def cohort(folder, *, mended=False):
    """`mended` follows the advice of the case's refusal."""
    spec = {"source": {"features": str(folder / "features.csv"), "patient": "id"}}
    if clinical := expected(folder).get("clinical"):
        spec["clinical"] = clinical | {"table": str(folder / clinical["table"])}
    if mended and folder.name == "split_follow_up":
        spec["clinical"]["end"] = ["died", "last_seen"]
    return spec
