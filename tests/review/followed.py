"""A synthetic study with visits."""

from lesionwise.synthetic.cohort import save
from tests.review.studies import Study
from tests.visits.bodies import dicom_visit

VISITS = {"baseline": {"day": 0}, "week8": {"day": 56, "within": 21}, "week16": {"day": 112, "within": 21}}
LEFT, RIGHT, BACK = ((-40, 0, -40), 14), ((40, 0, 20), 14), ((0, 45, -80), 14)
BOTH = {"GTV1": LEFT, "GTV2": RIGHT}


def followed(home, *visits, **keys):
    """Of a patient P with these lesions at each visit."""
    for day, places in zip((0, 56, 112), visits, strict=False):
        save(dicom_visit("P", day, places), home / "dicom" / "P")
    study = Study(home, (), visits=VISITS, **keys)
    study.cohort["rois"] = "GTV.*"
    study.review()
    return study


def links(run):
    return set(run.table("links").fillna("")[["earlier_lesion", "lesion", "status"]].itertuples(False, None))


def responses(run):
    return run.table("response")["response"].dropna().tolist()
