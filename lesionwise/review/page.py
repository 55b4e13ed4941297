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


def _patient(entry: Entry, sheet: Sheet, places: dict[int, int]) -> dict[str, Any]:
    own, row = entry.exported, entry.patient_row
    return {
        "id": f"{own.cohort}/{own.patient_id}",
        "name": f"{own.patient_id} ({own.cohort})" if "cohort" in sheet.header else own.patient_id,
        "row": places[row.row] if row else None,
        "cells": sheet.guarded({"cohort": own.cohort, "patient_id": own.patient_id}),
        "filed": {"decision": row.action, "reason": row.reason} if row else {"decision": "", "reason": ""},
    }


def _lesion(entry: Entry, sheet: Sheet, places: dict[int, int]) -> dict[str, Any]:
    own = entry.exported
    row = None if entry.mistake else own.row
    return {
        "id": own.slices.stem,
        "name": own.lesion,
        "volume": f"{own.volume_ml:,.1f} ml" if own.volume_ml >= 1 else f"{own.volume_ml:.2g} ml",
        "doubts": entry.doubts,
        "remarks": [
            *[f"Its row cannot be applied: {entry.mistake}."] * bool(entry.mistake),
            *filter(None, [own.remark]),
        ],
        "scan": sheet.relative(own.scan),
        "mask": sheet.relative(own.mask),
        "row": places[entry.row],
        "cells": sheet.guarded(sheet.cells_for(own)),
        "filed": {"decision": row.action, "reason": row.reason} if row else {"decision": "", "reason": ""},
    }
