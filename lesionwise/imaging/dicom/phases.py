"""The slices that a mask was drawn on, where a series also holds other phases or a scout."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from lesionwise.errors import Unusable, counted
from lesionwise.imaging.dicom.headers import Header, Roi
from lesionwise.imaging.dicom.series import SEVERAL_ACQUISITIONS
from lesionwise.imaging.geometry import SAME_POSITION_MM, direction_of
from lesionwise.imaging.notes import Note
from lesionwise.support.arrays import Floats
from lesionwise.support.grouping import group

_SCOUT_PICTURES = 3
_OVERLAPPING = 0.75  # of their thickness: slices closer than this may be two volumes shuffled together


def choose_slices(slices: list[Header], rois: Sequence[tuple[Header, Roi]]) -> tuple[list[Header], list[Note]]:
    """The files and frames of one volume. Raises Unusable if the headers show several and the masks do not choose."""
    if not all(header.planes for header in slices):
        return slices, []  # reading them gives the cause
    drawn = {uid for _, roi in rois for uid in roi.slice_uids}
    listed = {uid for mask, _ in rois for uid in mask.listed_slices}
    images = slices
    if any(len(header.planes) > 1 for header in slices):
        images = _as_frames(slices)
        named = {_frame_uid(*frame) for _, roi in rois for frame in roi.frames}
        drawn, listed = _frames_of(images, drawn, named), _frames_of(images, listed, set())
    present = {header.instance_uid for header in images}
    drawn, listed = drawn & present, listed & present
    chosen = _one_orientation(images, drawn or listed)
    chosen = _one_phase(chosen, drawn or listed, listed)
    if not (dropped := len(images) - len(chosen)):
        return slices, []
    if images is not slices:
        files = {header.file: header for header in slices}
        by_file = group(chosen, lambda frame: frame.file)
        chosen = [_with_frames(files[file], [frame.frames[0] for frame in own]) for file, own in by_file.items()]
    return chosen, [
        Note("slices_chosen", f"left out {counted(dropped, 'image')} of another phase or view in the series")
    ]


def _frame_uid(file_uid: str, number: int) -> str:
    return f"{file_uid}#{number}"


def _as_frames(files: list[Header]) -> list[Header]:
    """A header for each frame, as if it were a slice in a file of its own. Each file may be one volume."""
    frames: list[Header] = []
    blank = ("",) * max(len(phase) for header in files for phase in header.frame_phases or [()])
    for header in sorted(files, key=lambda header: header.instance_number.zfill(12)):
        for index, phase in enumerate(header.frame_phases or [blank] * len(header.planes)):
            frame = _with_frames(header, [index])._replace(
                instance_uid=_frame_uid(header.instance_uid, index + 1),
                phase=(*header.phase, *phase, header.instance_uid),
                instance_number=str(len(frames)),
            )
            frames.append(frame)
    return frames


def _frames_of(frames: list[Header], file_uids: set[str], named: set[str]) -> set[str]:
    """Of each of these files, the frames that are `named`, or else all."""
    by_file = group((frame.instance_uid for frame in frames), lambda uid: uid.rpartition("#")[0])
    return {uid for file in file_uids & by_file.keys() for uid in named.intersection(by_file[file]) or by_file[file]}


def _with_frames(header: Header, frames: list[int]) -> Header:
    frames = sorted(frames)
    return header._replace(frames=tuple(frames), planes=tuple(header.planes[index] for index in frames))


def _holding(volumes: list[list[Header]], uids: set[str]) -> list[list[Header]]:
    return [volume for volume in volumes if any(header.instance_uid in uids for header in volume)]


def _one_orientation(slices: list[Header], referred: set[str]) -> list[Header]:
    orientations = np.array([header.planes[0].orientation for header in slices])
    views, left = [], np.ones(len(slices), bool)
    while left.any():
        alike = left & np.isclose(orientations, orientations[left.argmax()], atol=0.05, equal_nan=True).all(axis=1)
        views.append([slices[index] for index in np.flatnonzero(alike)])
        left &= ~alike
    meant = _holding(views, referred) or views
    if len(meant) > 1:
        meant = [view for view in meant if len(view) > _SCOUT_PICTURES]
    return meant[0] if len(meant) == 1 else slices


def _one_phase(slices: list[Header], referred: set[str], listed: set[str]) -> list[Header]:
    normal = direction_of(slices[0].planes[0].orientation)[:, 2]
    for volumes, by_header in _partitions(slices, normal, listed):
        depths = [_depths(volume, normal) for volume in volumes]
        rivals = [(a, b) for a, b in combinations(range(len(volumes)), 2) if _share_a_range(depths[a], depths[b])]
        shuffled = [(a, b) for a, b in rivals if _are_shuffled(depths[a], depths[b], slices[0].planes[0].thickness)]
        repeated = [
            (a, b) for a, b in rivals if len(_distinct(np.r_[depths[a], depths[b]])) < len(depths[a]) + len(depths[b])
        ]
        meant = {index for index, volume in enumerate(volumes) if _holding([volume], referred)}
        clashes = {*shuffled, *repeated}
        if by_header and len(referred) > 2 and len(meant) == 1:
            clashes.update(rivals)
        if meant and not any(meant.issuperset(pair) for pair in clashes):
            # A phase may be several blocks end to end, so only those that clash with another are dropped.
            others = {index for pair in clashes for index in pair} - meant
            if others:
                kept = [header for index, volume in enumerate(volumes) if index not in others for header in volume]
                return _one_phase(kept, referred, listed)
        elif by_header and set(shuffled) - set(repeated):
            raise Unusable(f"slices of two phases alternate: {SEVERAL_ACQUISITIONS}")
    return slices


def _partitions(slices: list[Header], normal: Floats, listed: set[str]) -> Iterator[tuple[list[list[Header]], bool]]:
    """Each way that the series may divide into volumes, and whether the scanner itself marked that division."""
    for values in zip(*(header.phase for header in slices), strict=True):
        if 1 < len(set(values)) <= len(slices) / 2:
            by_value = group(zip(values, slices, strict=True), lambda pair: pair[0])
            yield [[header for _, header in pairs] for pairs in by_value.values()], True
    yield (
        list(group(slices, lambda header: (header.planes[0].size, round(header.planes[0].spacing[0], 2))).values()),
        False,
    )
    # Only a list that runs through the series: some masks list no more than the slices that they lie on.
    by_listing = group(slices, lambda header: header.instance_uid in listed)
    if listed and np.ptp(_depths(by_listing.get(True, slices), normal)) > 0.8 * np.ptp(_depths(slices, normal)):
        yield list(by_listing.values()), False
    # Unmarked volumes at the same positions are numbered in one order at each.
    numbered = [header for header in slices if header.instance_number.isdecimal()]
    numbered.sort(key=lambda header: int(header.instance_number))
    at_position = group(numbered, lambda header: round(float(normal @ header.planes[0].position), 2)).values()
    counts = {len({header.instance_number for header in repeats}) for repeats in at_position}
    if len(numbered) == len(slices) and counts == {len(slices) / len(at_position)}:
        yield [list(volume) for volume in zip(*at_position, strict=True)], False


def _depths(volume: list[Header], normal: Floats) -> Floats:
    return _distinct(np.array([header.planes[0].position for header in volume]) @ normal)


def _distinct(depths: Floats) -> Floats:
    depths = np.sort(depths)
    return depths[np.diff(depths, prepend=-np.inf) > SAME_POSITION_MM]


def _share_a_range(first: Floats, second: Floats) -> bool:
    """Over most of the shorter one, unlike the blocks of a scan that was acquired in steps."""
    shared = min(first[-1], second[-1]) - max(first[0], second[0])
    return min(len(first), len(second)) > 1 and bool(shared > min(np.ptp(first), np.ptp(second)) / 2)


def _are_shuffled(first: Floats, second: Floats, thickness: float | None) -> bool:
    """Whether each covers the body alone, so that together their slices overlap."""
    steps = [np.median(np.diff(depths)) for depths in (first, second, _distinct(np.r_[first, second]))]
    return bool(thickness and max(steps[:2]) <= 1.25 * thickness and steps[2] < _OVERLAPPING * thickness)
