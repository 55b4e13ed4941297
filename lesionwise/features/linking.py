"""The step on a worker that links two visits' lesions."""

from dataclasses import dataclass, replace

import numpy as np

from lesionwise.errors import Transient
from lesionwise.features.pictures import draw_place
from lesionwise.imaging.exam import Exam
from lesionwise.imaging.visits.links import Link
from lesionwise.imaging.visits.matching import match_by_position
from lesionwise.sources.patient import PatientFiles
from lesionwise.study import RoiRules

# Raise this with any change to which lesions are linked. Every pair of visits is then matched again.
MATCHER_VERSION = 1


@dataclass(frozen=True)
class Pictured:
    link: Link
    picture: str = ""  # for a doubted lesion with no partner, of its place in the other scan


def link_visits(earlier: PatientFiles, later: PatientFiles, rules: RoiRules) -> list[Pictured]:
    before, after = _exam(earlier, rules), _exam(later, rules)
    # Visits may be outlined on different ones of their `images`. Like is laid over like where both have it.
    name = next((name for name in before.scans if name in after.scans), None)
    before, after = (exam if name is None else _on(exam, name) for exam in (before, after))
    pictured = []
    for link in match_by_position(before.image, before.lesions, after.image, after.lesions):
        link = replace(link, doubt="; ".join(filter(None, [after.doubt, link.doubt])))
        other = (before if link.lesion else after).outlined
        has_place = link.doubt and link.place and link.status != "not_covered"
        picture = draw_place(other.image, np.array(link.place), other.acquisition.modality) if has_place else ""
        pictured.append(Pictured(link, picture))
    return pictured


def _exam(patient: PatientFiles, rules: RoiRules) -> Exam:
    for item in patient.read(rules, set()):
        if isinstance(item, Exam):
            return item
    raise Transient("a scan could not be read again")


def _on(exam: Exam, name: str) -> Exam:
    lesions = [replace(lesion, mask=exam.masks(lesion)[name]) for lesion in exam.lesions]
    return replace(exam, scans={name: exam.scans[name]}, lesions=lesions)
