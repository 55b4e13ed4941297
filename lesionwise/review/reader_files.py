"""The files that the page saves. Each holds every decision that one reader had made by then.

A decision names the earlier ones that it replaces. So files may be copied, renamed or read in any order, and no clock
is trusted.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from lesionwise.errors import InputError, cause, some
from lesionwise.imaging.files import path_parts
from lesionwise.imaging.visits.links import Link
from lesionwise.review.decisions import Decision, Review
from lesionwise.review.runs import Runs
from lesionwise.support import limits
from lesionwise.support.locations import filesystem, is_url, parent, read_input

_MARK, _MARK_WITHIN = b'"lesionwise_decisions"', 200
_NAME_STARTS = "lesionwise-decisions"
_Text = Annotated[str, Field(max_length=1000)]
_Line = Annotated[_Text, AfterValidator(lambda text: " ".join(text.split()))]


class SavedLink(BaseModel):
    lesion: _Text
    earlier_visit: _Text
    earlier_lesion: _Text
    status: Literal["matched", "new", "gone", "not_covered"]

    @model_validator(mode="after")
    def _fits_its_names(self) -> Self:
        allowed = {(True, True): ["matched"], (True, False): ["new", "not_covered"]}
        allowed[False, True] = ["gone", "not_covered"]
        if self.status not in allowed.get((bool(self.lesion), bool(self.earlier_lesion)), []):
            raise ValueError("a link's status does not fit its lesions")
        return self


class Saved(BaseModel):
    """One decision, as the page writes it."""

    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    reader: Annotated[_Line, Field(min_length=1)]
    time: _Line
    replaces: list[_Text]
    saw_others: bool  # whether the page then showed anyone else's decision on it
    cohort: _Text
    patient_id: _Text
    visit: _Text
    lesion: _Text
    decision: Literal["accept", "reject", "replace", ""]
    reason: _Line = ""
    outline: _Text = ""
    voxels: Runs | None = None
    links: list[SavedLink] = []
    outlines: list[tuple[_Text, _Text, _Text]] = []

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.lesion:
            is_whole = bool(self.outline) and not self.links and (self.decision == "replace") == bool(self.voxels)
        elif self.visit:
            is_whole = self.decision != "reject" and bool(self.decision) == bool(self.links)
        else:
            is_whole = self.decision in ("reject", "") and not self.links
        if not (is_whole and self.reader):
            raise ValueError("a part of the decision is missing, or does not belong to it")
        return self


class _File(BaseModel):
    lesionwise_decisions: Literal[1]
    decisions: list[Saved]


def read_saved(location: str, cohorts: Collection[str]) -> tuple[list[Saved], list[str]]:
    """Each decision in the files beside a review.csv, once; and a notice if the folder is closed to a listing."""
    try:
        locations = list(_find_files(parent(location)))
    except PermissionError:
        return [], [f"The folder of {path_parts(location)[-1]} cannot be listed, so no reader's file was looked for."]
    except InputError:
        raise
    except Exception as error:  # each filesystem has errors of its own
        raise InputError(f"cannot list the folder of {location}: {cause(error)}") from error
    found: dict[str, tuple[Saved, str]] = {}
    for file in locations:
        decisions = _read_file(file)
        if decisions and not any(saved.cohort in cohorts for saved in decisions):
            raise InputError(
                f"{file} is about the cohort {decisions[0].cohort!r}, and the study has only {some(cohorts)}. If it "
                "is from another study, move it away. If the cohort was renamed, give it its old name"
            )
        for saved in decisions:
            first, first_file = found.setdefault(saved.id, (saved, file))
            if first != saved:
                raise InputError(f"{file} and {first_file} differ about one decision, so one of them was edited")
    return [saved for saved, _ in found.values()], []


def _find_files(folder: str) -> Iterator[str]:
    """By how they start, since people rename files. One with the page's own name counts even if it is damaged."""
    if folder.startswith(("http://", "https://")):  # the web has no folders
        return
    fs, path = filesystem(folder)
    for info in sorted(fs.ls(path, detail=True), key=lambda info: info["name"]):
        name = path_parts(info["name"])[-1]
        if info["type"] == "directory" or name.startswith(".") or not name.lower().endswith(".json"):
            continue
        if name.startswith(_NAME_STARTS) or (info["size"] and _MARK in fs.cat_file(info["name"], 0, _MARK_WITHIN)):
            yield fs.unstrip_protocol(info["name"]) if is_url(folder) else info["name"]


def _read_file(location: str) -> list[Saved]:
    content = read_input(location, "the reader's file", limits.READER_FILE_BYTES)
    try:
        return _File.model_validate_json(content.removeprefix(b"\xef\xbb\xbf")).decisions
    except ValidationError as error:
        first = error.errors()[0]
        where = f", at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise InputError(
            f"{location} is damaged, or not as this version's page saves it ({first['msg']}{where}). "
            "Save it from the page again, or move it out of the folder"
        ) from None


def with_readers(review: Review, saved: list[Saved], cohort: str, sharing: Collection[str]) -> Review:
    """`sharing` are the cohorts that read this folder."""
    spellings = {own.reader.lower(): own.reader for own in sorted(saved, key=lambda own: own.reader, reverse=True)}
    baseline = next(iter(review.visits), "")  # what was decided before the cohort had visits

    def decisions(entries: Iterable[Saved]) -> list[Decision]:
        return [
            Decision(
                id=own.id,
                patient_id=own.patient_id,
                visit=own.visit or (own.lesion and baseline),
                lesion=own.lesion,
                action=own.decision,
                reason=own.reason,
                outline=own.outline,
                replacement=own.voxels,
                reader=spellings[own.reader.lower()],
                time=own.time,
                links=tuple(Link(**link.model_dump(), visit=own.visit) for link in own.links),
                outlines=tuple(own.outlines),
            )
            for own in _latest(list(entries))
        ]

    ours = [own for own in saved if own.cohort == cohort]
    is_first = cohort == next(iter(sharing))  # so that they are told of once
    return replace(
        review,
        readers=decisions(ours),
        unaided=decisions(own for own in ours if not own.saw_others),
        strays=decisions(own for own in saved if own.cohort not in sharing and is_first),
    )


def _latest(entries: list[Saved]) -> list[Saved]:
    """Those that decide something, and that their reader has not replaced."""
    replaced = {(own.reader.lower(), earlier) for own in entries for earlier in own.replaces}
    latest = [own for own in entries if own.decision and (own.reader.lower(), own.id) not in replaced]
    return sorted(latest, key=lambda own: (own.patient_id, own.visit, own.lesion, own.reader, own.id))
