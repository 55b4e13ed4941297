"""review.html. It is given outlines, doubts and decisions, and so can show no outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lesionwise.review.decisions import Decision
from lesionwise.review.export import Exported
from lesionwise.review.sheet import Sheet


@dataclass(frozen=True)
class Entry:
    """A lesion in the page's list."""

    exported: Exported
    row: int  # in the sheet
    doubts: list[str] | None  # None for a rejected lesion, which is no longer measured
    mistake: str  # why its row cannot be applied
    patient_row: Decision | None  # the one that is about its whole patient


def render_page(study: str, entries: Sequence[Entry], sheet: Sheet, *, synthetic: bool) -> str:
    places = {number: place for place, number in enumerate(sheet.rows)}
    patients = {(entry.exported.cohort, entry.exported.patient_id): entry for entry in entries}
    numbers = {key: number for number, key in enumerate(patients)}
    review = {
        "header": sheet.header,
        "titles": sheet.guarded({title: title for title in sheet.header}),
        "rows": [sheet.guarded(row) for row in sheet.rows.values()],
        "patients": [_patient(entry, sheet, places) for entry in patients.values()],
        "lesions": [
            _lesion(entry, sheet, places) | {"patient": numbers[entry.exported.cohort, entry.exported.patient_id]}
            for entry in entries
        ],
    }
    environment = Environment(loader=PackageLoader("lesionwise.review"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("review.html").render(study=study, review=review, synthetic=synthetic)


def _filed(row: Decision | None) -> dict[str, str]:
    return {"decision": row.action, "reason": row.reason} if row else {"decision": "", "reason": ""}


def _patient(entry: Entry, sheet: Sheet, places: dict[int, int]) -> dict[str, Any]:
    exported, row = entry.exported, entry.patient_row
    return {
        "id": f"{exported.cohort}/{exported.patient_id}",
        "name": f"{exported.patient_id} ({exported.cohort})" if "cohort" in sheet.header else exported.patient_id,
        "row": places[row.row] if row else None,
        "cells": sheet.guarded({"cohort": exported.cohort, "patient_id": exported.patient_id}),
        "filed": _filed(row),
    }


def _lesion(entry: Entry, sheet: Sheet, places: dict[int, int]) -> dict[str, Any]:
    exported = entry.exported
    row = None if entry.mistake else exported.row
    remarks = [f"Its row cannot be applied: {entry.mistake}."] if entry.mistake else []
    if exported.remark:
        remarks.append(exported.remark)
    return {
        "id": exported.slices.stem,
        "name": exported.lesion,
        "volume": f"{exported.volume_ml:,.1f} ml" if exported.volume_ml >= 1 else f"{exported.volume_ml:.2g} ml",
        "doubts": entry.doubts,
        "remarks": remarks,
        "scan": sheet.relative(exported.scan),
        "mask": sheet.relative(exported.mask),
        "row": places[entry.row],
        "cells": sheet.guarded(sheet.cells_for(exported)),
        "filed": _filed(row),
    }
