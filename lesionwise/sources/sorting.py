"""Whose each DICOM file is."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from lesionwise.imaging.dicom.headers import Header
from lesionwise.imaging.dicom.other_files import is_part_of_a_program, is_program
from lesionwise.imaging.files import path_parts
from lesionwise.support.grouping import group
from lesionwise.tables.ids import IdMap, patient_key

_ID_REMEDY = "`patient_ids: folder` takes IDs from folder names"


@dataclass
class Holding:
    """One patient's files, and what casts doubt on their being whole."""

    headers: list[Header]
    crossed: list[tuple[Header, str]] = field(default_factory=list)  # a mask and its scan's ID, where the two differ
    near_lost_file: bool = False  # one of unknown owner, in or above their folder
    neighbours: set[str] = field(default_factory=set)  # everyone with a mask in the very folder of such a file


def crossed_ids(mask: Header, scan_id: str) -> str:
    return (
        f"a mask has PatientID {mask.patient_id!r}, and the scan that it refers to has {scan_id!r}; "
        f"if they are one patient, `id_map` joins the two, and {_ID_REMEDY}"
    )


def named_by_folder(headers: list[Header], location: str, id_map: IdMap) -> list[Header]:
    root = path_parts(location)
    paths = [header.file.parts[len(root) :] for header in headers]
    tops = [path[0] if len(path) > 1 else "" for path in paths]
    if not any(top for top, header in zip(tops, headers, strict=True) if header.kind == "image"):
        tops = [root[-1]] * len(headers)  # the folder is one patient's
    ids = [id_map.rename(re.sub(r"(?i)\.zip$", "", top)) for top in tops]
    return [header._replace(patient_id=name) for header, name in zip(headers, ids, strict=True)]


def without_programs(headers: list[Header]) -> list[Header]:
    """Less the odd files of a viewer that came on the disc, in a subfolder that holds no DICOM."""
    doubtful = ("unreadable", "archive")
    if not any(header.kind in doubtful for header in headers):
        return headers
    folders = {header.file.parts[:-1] for header in headers if header.kind in ("image", "mask")}
    with_dicom = {folder[:depth] for folder in folders for depth in range(len(folder) + 1)}
    programs = [header.file.parts for header in headers if header.kind == "other" and is_program(header.file.name)]
    with_programs = {parts[:depth] for parts in programs for depth in range(len(parts))}

    def is_a_programs(parts: tuple[str, ...]) -> bool:
        depth = next((depth for depth in range(len(parts), 0, -1) if parts[:depth] in with_dicom), len(parts) - 1)
        return is_part_of_a_program(parts[depth:], beside_a_program=parts[: depth + 1] in with_programs)

    return [header for header in headers if not (header.kind in doubtful and is_a_programs(header.file.parts))]


def sort_files(headers: list[Header]) -> tuple[dict[str, Holding], list[Header]]:
    """Each patient's files by `patient_key`, and the problem files that are not known to be anyone's."""
    headers = without_programs(headers)
    usable = [header for header in headers if header.kind in ("image", "mask")]
    scans = _Scans(usable)
    usable = [header if header.patient_id else header._replace(patient_id=scans.adopter(header)) for header in usable]
    named = [header for header in usable if header.patient_id]
    holdings = {key: Holding(files) for key, files in group(named, lambda h: patient_key(h.patient_id)).items()}
    for mask in (header for header in named if header.kind == "mask"):
        owners = scans.owners(mask)
        if owners and patient_key(mask.patient_id) not in owners:
            for key in (patient_key(mask.patient_id), *owners):
                holdings[key].crossed.append((mask, next(iter(owners.values()))))

    occupants, with_masks = defaultdict(set), defaultdict(set)
    for folder, key, kind in {(h.file.parts[:-1], patient_key(h.patient_id), h.kind) for h in named}:
        if kind == "mask":
            with_masks[folder].add(key)
        for depth in range(len(folder) + 1):
            occupants[folder[:depth]].add(key)
    ownerless = []
    nameless = [header for header in usable if not header.patient_id]
    for header in nameless + [h for h in headers if h.kind in ("damaged", "unreadable", "archive")]:
        if header.kind == "damaged" and header.patient_id and header.series_uid:
            holdings.setdefault(patient_key(header.patient_id), Holding([])).headers.append(header)
            continue
        parts = header.file.parts
        depth = next((depth for depth in range(len(parts), 0, -1) if parts[:depth] in occupants), 0)
        near = occupants.get(parts[:depth], set())
        owner = _owner(parts[depth:], near)
        # A scan with no ID, or the mask of one, is somebody else's.
        is_lost = header.kind != "image" and not (header.kind == "mask" and scans.series_of(header))
        if is_lost and owner:
            holdings[owner].headers.append(header)
        elif is_lost:
            for key in near:
                holdings[key].near_lost_file = True
            beside = with_masks[parts[:-1]] if header.kind != "archive" else set()
            for key in beside:
                holdings[key].neighbours |= beside
        if not (is_lost and owner) or header.kind == "archive":
            ownerless.append(header._replace(problem=header.problem or f"a file has no PatientID; {_ID_REMEDY}"))
    return dict(sorted(holdings.items())), ownerless


def _owner(path: tuple[str, ...], near: set[str]) -> str | None:
    """The one patient in the folder, or the one whose ID is in the rest of the file's path."""
    if len(near) > 1:
        name = patient_key("/".join(path))
        near = {key for key in near if key in name and re.search(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", name)}
        near = {key for key in near if not key.isdecimal() or name.count(".") < 3}  # not a part of a UID
    return next(iter(near)) if len(near) == 1 else None


class _Scans:
    """Who owns each image series, by the UIDs that files refer to it with."""

    def __init__(self, headers: list[Header]) -> None:
        self._series: dict[str, set[str]] = defaultdict(set)
        self._frames: dict[str, set[str]] = defaultdict(set)
        self._named: dict[str, dict[str, str]] = defaultdict(dict)
        self._outliners: dict[str, dict[str, str]] = defaultdict(dict)
        for image in (header for header in headers if header.kind == "image"):
            self._series[image.series_uid].add(image.series_uid)
            self._series[image.instance_uid].add(image.series_uid)
            self._frames[image.frame_uid].add(image.series_uid)
            if image.patient_id:
                self._named[image.series_uid][patient_key(image.patient_id)] = image.patient_id
        for mask in (header for header in headers if header.kind == "mask" and header.patient_id):
            for series in self.series_of(mask):
                self._outliners[series][patient_key(mask.patient_id)] = mask.patient_id

    def series_of(self, mask: Header) -> set[str]:
        uids = {*mask.referenced_series, *(uid for roi in mask.rois for uid in roi.slice_uids)}
        if referenced := {series for uid in uids for series in self._series.get(uid, ())}:
            return referenced
        if mask.patient_id:  # a frame of reference is too weak a link to set against an ID
            return set()
        return {series for roi in mask.rois if roi.frame_uid for series in self._frames.get(roi.frame_uid, ())}

    def owners(self, mask: Header) -> dict[str, str]:
        return {key: name for series in sorted(self.series_of(mask)) for key, name in self._named[series].items()}

    def adopter(self, header: Header) -> str:
        """For a file with no ID, that of its scan; for a scan with none, that of its mask."""
        uid = header.series_uid
        names = self.owners(header) if header.kind == "mask" else self._named[uid] or self._outliners[uid]
        return next(iter(names.values())) if len(names) == 1 else ""
