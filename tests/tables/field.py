"""The field cases that are tables, as a study's cohorts."""

import json

READ = [
    *("complex_cells", "ditto_marks", "prefixed_some", "r_write_table", "redcap", "slicer_table", "split_follow_up"),
    *("spss_csv", "thousands_as_text", "thousands_unused_column", "east_asian_csv", "formatted_to_the_edge"),
    *("local_dates", "merged_header", "merged_ids", "merged_values", "sas_datetime", "second_header_row"),
    *("stata_file", "strict_xlsx", "units_in_time"),
]
REFUSED = {
    "east_asian_csv": r"read as .*`encoding`",
    "placeholder_date": r"placeholder.*row 9 \('9999-12-31'\)",
    "split_follow_up": r"0 of 62 patients with the event have no follow-up time, against 58 of 58.*`end: \[",
}


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def cohort(folder, *, mended=False):
    """`mended` follows the advice of the case's refusal."""
    source = expected(folder).get("features", {"features": "features.csv", "patient": "id"})
    spec = {"source": source | {"features": str(folder / source["features"])}}
    if clinical := expected(folder).get("clinical"):
        spec["clinical"] = clinical | {"table": str(folder / clinical["table"])}
    if mended and folder.name == "split_follow_up":
        spec["clinical"]["end"] = ["died", "last_seen"]
    if mended and folder.name == "east_asian_csv":
        spec["clinical"]["encoding"] = "cp949"
    return spec


def lesion_names(folder, lesions):
    """As the case's answer writes them."""
    has_several = "lesion" in expected(folder).get("features", {})
    return (lesions["patient_id"] + " " + lesions["lesion"] if has_several else lesions["patient_id"]).tolist()
