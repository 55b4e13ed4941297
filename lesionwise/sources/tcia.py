"""Patients from TCIA: listed by NBIA or IDC, and downloaded one at a time into scratch space."""

import difflib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from lesionwise.errors import DownloadFailed, Exclusion, InputError, RunError, Transient, some
from lesionwise.imaging.exam import Exam
from lesionwise.imaging.files import list_files, scratch_folder
from lesionwise.imaging.headers import IMAGE_MODALITIES, MASK_MODALITIES, Header, read_headers
from lesionwise.imaging.pairing import wanted_masks
from lesionwise.sources import idc, nbia
from lesionwise.sources.folder import DicomPatient
from lesionwise.sources.manifest import read_manifest
from lesionwise.sources.patient import Listing
from lesionwise.sources.remote import CONTROLLED_ACCESS, Series, slug, with_retries
from lesionwise.study import RoiRules, TciaSource
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.tables.ids import patient_key


@dataclass(frozen=True)
class TciaPatient:
    patient_id: str
    series: list[Series]
    source: TciaSource

    @property
    def fingerprint(self) -> str:
        return digest(sorted((series.uid, series.files, series.revision) for series in self.series))

    def portable(self) -> Self:
        return self

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        """Masks first, since only they say which images are needed."""
        with scratch_folder() as scratch:
            kinds = [rules.select.mask_type] if rules.select.mask_type else MASK_MODALITIES
            headers = self._fetch([series for series in self.series if series.modality in kinds], Path(scratch))
            headers += self._fetch(self._images_for(wanted_masks(headers, rules), rules), Path(scratch))
            yield from DicomPatient(self.patient_id, headers).read(rules, names_seen)

    def _images_for(self, masks: list[Header], rules: RoiRules) -> list[Series]:
        """Those under the masks, and any that could be one of the named `images`, which only its files can show."""
        images = [series for series in self.series if series.modality in IMAGE_MODALITIES]
        studies = {series.uid: series.study_uid for series in self.series}
        modalities = {image.modality for image in rules.images.values()} if masks else set()
        needed = {image for image in images if image.modality in modalities}
        for mask in masks:
            named = [image for image in images if image.uid in mask.referenced_series]
            # A mask that names none of them may still be paired by its slices or frame of reference.
            needed.update(
                named or [image for image in images if image.study_uid == studies.get(mask.series_uid)] or images
            )
        return [image for image in images if image in needed]

    def _fetch(self, wanted: list[Series], scratch: Path) -> list[Header]:
        headers = []
        for series in wanted:
            try:
                headers += self._fetch_one(series, scratch / digest(series.uid)[:16])
            except Transient as error:
                raise DownloadFailed(f"series {series.uid} cannot be downloaded: {error}") from error
        return headers

    def _fetch_one(self, series: Series, folder: Path) -> list[Header]:
        def attempt(series: Series) -> list[Header]:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            (idc if series.idc_prefix else nbia).download(self.source, series, folder)
            headers = [header for file in list_files(str(folder)) for header in read_headers(file)]
            if any(header.series_uid not in ("", series.uid) for header in headers):
                raise Transient("the files belong to another series")
            return headers

        try:
            return with_retries(partial(attempt, series))
        except Transient:
            if self.source.via != "auto" or not series.idc_prefix:
                raise
        return with_retries(partial(attempt, replace(series, idc_prefix="")))


def list_tcia(source: TciaSource) -> Listing:
    notices: list[str] = []
    exclusions: list[Exclusion] = []
    if source.is_manifest:
        uids = read_manifest(source.tcia)
        found = _look_up(source, uids, notices)
        unknown = sorted(set(uids) - {series.uid for series in found})
        if not found:
            raise InputError(f"no series in {source.tcia} is public ({some(unknown, 2)}). {CONTROLLED_ACCESS}")
        exclusions += [Exclusion("", "", "fetch", f"the archive does not list series {uid}") for uid in unknown]
    else:
        found = [series for series in _list_collection(source, notices) if _asked_for(series, source)]
    by_patient = group(
        sorted(found, key=lambda series: (series.patient_id, series.uid)), lambda series: series.patient_id
    )
    if source.patients:
        keys = {patient_key(name): name for name in by_patient}
        if absent := [name for name in source.patients if patient_key(name) not in keys]:
            raise InputError(f"{source.tcia} has no patient {some(absent)}; its IDs are like {some(by_patient, 3)}")
        by_patient = {keys[key]: by_patient[keys[key]] for key in sorted(map(patient_key, source.patients))}
    patients = [
        TciaPatient(
            name,
            [series for series in own if series.modality in (*IMAGE_MODALITIES, *MASK_MODALITIES)],
            source,
        )
        for name, own in list(by_patient.items())[: source.limit]
    ]
    used = [series for patient in patients for series in patient.series]
    if not any(series.modality in MASK_MODALITIES for series in used):
        raise InputError(
            f"{source.tcia} has no RTSTRUCT or SEG for these patients. `third_party: true` adds other groups' "
            "outlines; for your own, download the images and use `source: {dicom: FOLDER}`"
        )
    sizes = {patient.patient_id: sum(series.size for series in patient.series) for patient in patients}
    credits = [{"doi": doi, "licence": licence} for doi, licence in sorted({(s.doi, s.licence) for s in used})]
    modalities = {series.modality for series in used}
    likeliest = next((modality for modality in ("CT", "PT", "MR") if modality in modalities), "")
    return Listing(patients, len(used), sizes, exclusions, credits, notices, source.downloads, likeliest)


def _asked_for(series: Series, source: TciaSource) -> bool:
    if not series.third_party or isinstance(source.third_party, bool):
        return not series.third_party or source.third_party is True
    return bool({slug(series.third_party), slug(series.doi)} & set(map(slug, source.third_party)))


def _list_collection(source: TciaSource, notices: list[str]) -> list[Series]:
    listed: list[Series] = []
    failure = None
    if source.via != "idc":
        try:
            listed = nbia.list_collection(source, source.tcia)
        except Transient as error:
            failure = error
    if source.via == "auto" and listed:
        mirrored = {series.uid: series for series in idc.look_up(source, [series.uid for series in listed])}
        return [_better_copy(series, mirrored.get(series.uid)) for series in listed]
    if source.via != "nbia" and (listed := idc.list_collection(source, source.tcia)) and source.via == "auto":
        why = failure or "NBIA lists nothing under this name"
        notices.append(f"{why}, so IDC's index alone was used. It lacks series published since its release.")
    if listed:
        return listed
    if failure:
        lacks = f", and IDC's index has no such collection. {CONTROLLED_ACCESS}" if source.via == "auto" else ""
        raise RunError(f"cannot list {source.tcia}: {failure}{lacks}")
    close = difflib.get_close_matches(slug(source.tcia), idc.collections(source), n=3, cutoff=0.8)
    hint = f" Similar names in IDC: {some(close)}." if close else ""
    raise InputError(f"no public collection is named {source.tcia!r}.{hint} {CONTROLLED_ACCESS}")


def _better_copy(original: Series, mirror: Series | None) -> Series:
    """IDC's, unless TCIA has revised the series since. Both list a series' size to the byte."""
    if mirror is None:
        return original
    same = mirror.files == original.files and original.size in (0, mirror.size)
    return mirror if same else replace(original, third_party=mirror.third_party)


def _look_up(source: TciaSource, uids: list[str], notices: list[str]) -> list[Series]:
    found = idc.look_up(source, uids) if source.via != "nbia" else []
    known = {series.uid for series in found}
    try:
        return found + (nbia.look_up(source, [uid for uid in uids if uid not in known]) if source.via != "idc" else [])
    except Transient as error:
        if not found:
            raise RunError(f"cannot list the series in {source.tcia}: {error}") from error
        notices.append(f"{error}, so only the series in IDC's index were used.")
        return found
