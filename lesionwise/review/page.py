"""review.html. It is given outlines, doubts and decisions, and so can show no outcome."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lesionwise.cohort.corrections import End
from lesionwise.imaging.notes import Note
from lesionwise.imaging.visits.links import Link
from lesionwise.review.correction import CHANGED
from lesionwise.review.decisions import Decision, Review
from lesionwise.review.doubts import urgency, what_to_look_for
from lesionwise.review.export import Exported, Overview
from lesionwise.review.reader_files import Saved
from lesionwise.review.sheet import Sheet
from lesionwise.support import limits
from lesionwise.support.grouping import group


@dataclass(frozen=True)
class LesionEntry:
    exported: Exported
    doubts: list[Note]  # of the outline as it was drawn
    correction_doubts: list[Note]  # of the correction that stands


@dataclass(frozen=True)
class LinksEntry:
    """The links into one visit, as they would be with no reader's decision on them."""

    visit: str
    links: list[Link]
    fixed: set[End]  # the lesions that the cohort's `links` table names


@dataclass(frozen=True)
class PatientEntry:
    cohort: str
    patient_id: str
    lesions: list[LesionEntry]
    links: list[LinksEntry]
    overviews: list[Overview]

    @property
    def urgency(self) -> list[float]:
        in_links = [1.0] * any(link.doubt for entry in self.links for link in entry.links)
        return max([in_links, *(urgency(entry.doubts) for entry in self.lesions)])


@dataclass(frozen=True)
class Contents:
    patients: list[PatientEntry]
    lesions_in_study: int
    not_shown: list[str]  # each patient or visit that cannot be, with the reason
    reviews: dict[str, Review]  # by cohort, with every mistake
    saved: list[Saved]


def write_page(path: Path, contents: Contents, sheet: Sheet, study: str, *, synthetic: bool) -> None:
    reviews = contents.reviews
    wholes = {
        name: group((row for row in review.rows if not row.lesion), lambda row: row.patient_id)
        for name, review in reviews.items()
    }
    data = {
        "folder": _folder_id(path),
        "baselines": [[name, next(iter(review.visits), "")] for name, review in reviews.items()],
        "mostFileBytes": limits.READER_FILE_BYTES,
        "lesionsInStudy": contents.lesions_in_study,
        "notShown": contents.not_shown,
        "stops": [review.mistakes_in_words for review in reviews.values() if review.mistakes],
        "saved": [saved.model_dump(mode="json") for saved in contents.saved],
        "patients": [
            _patient(own, reviews[own.cohort], wholes[own.cohort].get(own.patient_id, []), sheet)
            for own in sorted(contents.patients, key=lambda patient: patient.urgency, reverse=True)
        ],
        "mistakes": {
            own.id: _mistake(own, review) for review in reviews.values() for own in review.mistakes if own.reader
        },
    }
    environment = Environment(loader=PackageLoader("lesionwise.review"), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("review.html").render(study=study, review=data, synthetic=synthetic)
    path.write_text(page, encoding="utf-8")


def _folder_id(page: Path) -> str:
    """The browser keeps unsaved decisions under it. It lasts as long as the folder, wherever that is moved."""
    earlier = re.search(rb'"folder": "([0-9a-f]{16})"', page.read_bytes()) if page.exists() else None
    return earlier[1].decode() if earlier else secrets.token_hex(8)


def _patient(patient: PatientEntry, review: Review, rows: list[Decision], sheet: Sheet) -> dict[str, Any]:
    visits = ["", *review.visits]
    lesions = sorted(patient.lesions, key=lambda entry: urgency(entry.doubts), reverse=True)
    items = [_lesion(entry, review, sheet) for entry in lesions] + list(map(_links, patient.links))
    return {
        "cohort": patient.cohort,
        "patient_id": patient.patient_id,
        "rows": [_row(row, review) for row in rows if row.action],
        "overviews": [
            {"visit": own.visit, "slices": own.slices, "outlines": list(own.outlines.items())}
            for own in sorted(patient.overviews, key=lambda overview: visits.index(overview.visit))
        ],
        "items": sorted(items, key=lambda item: visits.index(item["visit"])),
    }


def _lesion(entry: LesionEntry, review: Review, sheet: Sheet) -> dict[str, Any]:
    exported = entry.exported
    voxels = {name: asdict(runs) for name, (runs, _) in exported.corrections.items()}
    return {
        "visit": exported.key.visit,
        "lesion": exported.key.lesion,
        "outline": exported.outline,
        "slices": exported.slices,
        "ml": exported.volume_ml,
        "doubts": _doubts(entry.doubts),
        "correctionDoubts": _doubts(entry.correction_doubts),
        "scan": sheet.relative(exported.scan),
        "mask": sheet.relative(exported.mask),
        "masks": {name: sheet.relative(file) for name, (_, file) in exported.corrections.items()},
        "isMaskEdited": exported.is_mask_edited,
        "rows": [_row(row, review) | {"voxels": voxels.get(row.id)} for row in exported.rows if row.action],
    }


def _links(entry: LinksEntry) -> dict[str, Any]:
    doubts = dict.fromkeys(link.doubt for link in entry.links if link.doubt)
    return {
        "visit": entry.visit,
        "lesion": "",
        "links": list(map(asdict, entry.links)),
        "fixed": [[visit, name] for _, visit, name in sorted(entry.fixed)],
        "doubts": [{"fact": doubt, "advice": "Is each pair one tumour?"} for doubt in doubts],
        "rows": [],
    }


def _doubts(doubts: Sequence[Note]) -> list[dict[str, str]]:
    return [{"fact": doubt.text, "advice": what_to_look_for(doubt)} for doubt in doubts]


def _row(row: Decision, review: Review) -> dict[str, Any]:
    said = {"decision": row.action, "reason": row.reason, "outline": row.outline, "mistake": _mistake(row, review)}
    return {"id": row.id, "row": row.row, "visit": row.visit, **said}


def _mistake(decision: Decision, review: Review) -> str:
    """The page sees for itself that an outline has changed, and a new decision puts that right."""
    mistake = review.mistakes.get(decision, "")
    return "" if mistake.endswith(CHANGED) else mistake
