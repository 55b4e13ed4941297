"""Patients from TCIA: listed by NBIA or IDC, and downloaded one at a time into scratch space."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from lesionwise.errors import DownloadFailed, Exclusion, InputError, Transient, Unusable, some
from lesionwise.imaging.dicom.headers import IMAGE_MODALITIES, MASK_MODALITIES, Header, read_headers
from lesionwise.imaging.dicom.pairing import wanted_masks
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.exam import Exam
from lesionwise.imaging.files import list_files, scratch_folder
from lesionwise.sources import idc, nbia
from lesionwise.sources.catalogue import Catalogue, read_manifest
from lesionwise.sources.folder import DicomPatient
from lesionwise.sources.patient import NO_VISIT, Foreseen, Listing, PatientFiles, When
from lesionwise.sources.remote import CONTROLLED_ACCESS, RemoteSeries, with_retries
from lesionwise.sources.visits import by_day, parted
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.study.sources import TciaSource
from lesionwise.study.visits import require_windows
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.tables.ids import patient_key


@dataclass(frozen=True)
class TciaPatient:
    patient_id: str
    series: list[RemoteSeries]
    source: TciaSource
    when: When = NO_VISIT

    @property
    def fingerprint(self) -> str:
        return digest(sorted((series.uid, series.files, series.revision) for series in self.series))

    def portable(self) -> Self:
        return self

    def by_visit(self, rules: RoiRules) -> Iterator["TciaPatient | Exclusion"]:
        """By the listing's dates, so that a new visit downloads only itself. A mask goes with its own study's scans."""
        dates = {series.study_uid: series.day_number for series in self.series if series.modality in IMAGE_MODALITIES}
        outlined = {series.study_uid for series in self.series if series.modality in _mask_kinds(rules)}
        if len(dates) < 2 or not outlined:
            yield replace(self, when=When(next(iter(rules.visits)), 0))
            return
        if not all(map(dates.get, outlined)):
            raise Unusable(
                "the archive lists a mask in a study with no scan or no date; download the files, and use `dicom`"
            )
        first = min(dates[study] or 0 for study in outlined)
        days = {study: number - first for study, number in dates.items() if number}
        chosen, passed_over = by_day(self.patient_id, {days[study] for study in outlined}, rules.visits)
        yield from passed_over
        for day, when in chosen.items():
            yield replace(
                self, series=[series for series in self.series if days.get(series.study_uid) == day], when=when
            )

    def foresee(self, rules: RoiRules) -> Foreseen | Exclusion:
        if not any(series.modality in _mask_kinds(rules) for series in self.series):
            return Exclusion(self.patient_id, "", "selection", "the archive lists no mask for this patient")
        return Foreseen(dict.fromkeys(rules.images or [""], Acquisition()))

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        """Masks first, since only they say which images are needed."""
        with scratch_folder() as scratch:
            kinds = _mask_kinds(rules)
            headers = self._fetch([series for series in self.series if series.modality in kinds], Path(scratch))
            masks = wanted_masks(headers, rules)
            if self.when.is_follow_up and not masks:  # the scan still shows whether it covers the lesions
                masks = [header for header in headers if header.kind == "mask"]
            headers += self._fetch(self._images_for(masks, rules), Path(scratch))
            yield from DicomPatient(self.patient_id, headers, when=self.when).read(rules, names_seen)

    def _images_for(self, masks: list[Header], rules: RoiRules) -> list[RemoteSeries]:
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

    def _fetch(self, wanted: list[RemoteSeries], scratch: Path) -> list[Header]:
        headers = []
        for series in wanted:
            try:
                headers += self._fetch_one(series, scratch / digest(series.uid)[:16])
            except Transient as error:
                raise DownloadFailed(f"series {series.uid} cannot be downloaded: {error}") from error
        return headers

    def _fetch_one(self, series: RemoteSeries, folder: Path) -> list[Header]:
        def attempt(series: RemoteSeries) -> list[Header]:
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


def list_tcia(
    source: TciaSource, rules: RoiRules | None = None, store: Store | None = None, *, remember: bool = True
) -> Listing:
    catalogue = Catalogue(source, store, remember)
    exclusions: list[Exclusion] = []
    if source.is_manifest:
        uids = read_manifest(source.tcia)
        listed = catalogue.look_up(uids)
        unknown = sorted(set(uids) - {series.uid for series in listed})
        if not listed:
            raise InputError(f"no series in {source.tcia} is public ({some(unknown, 2)}). {CONTROLLED_ACCESS}")
        exclusions += [Exclusion("", "", "fetch", f"the archive does not list series {uid}") for uid in unknown]
    else:
        listed = catalogue.collection()
    by_patient = group(
        sorted(listed, key=lambda series: (series.patient_id, series.uid)), lambda series: series.patient_id
    )
    if source.patients:
        keys = {patient_key(name): name for name in by_patient}
        if absent := [name for name in source.patients if patient_key(name) not in keys]:
            raise InputError(f"{source.tcia} has no patient {some(absent)}; its IDs are like {some(by_patient, 3)}")
        by_patient = {keys[key]: by_patient[keys[key]] for key in sorted(map(patient_key, source.patients))}
    patients = [
        TciaPatient(
            name,
            [series for series in of_patient if series.modality in (*IMAGE_MODALITIES, *MASK_MODALITIES)],
            source,
        )
        for name, of_patient in list(by_patient.items())[: source.limit]
    ]
    masks = _mask_kinds(rules or RoiRules())
    fetched = {p.patient_id: [s for s in p.series if s.modality in (*IMAGE_MODALITIES, *masks)] for p in patients}
    used = [series for of_patient in fetched.values() for series in of_patient]
    if not any(series.modality in masks for series in used):
        raise InputError(
            f"{source.tcia} has no {' or '.join(masks)} for these patients. `third_party: true` adds other groups' "
            "outlines; for your own, download the images and use `source: {dicom: FOLDER}`"
        )
    sizes = {patient_id: sum(series.size for series in of_patient) for patient_id, of_patient in fetched.items()}
    modalities = {series.modality for series in used}
    likeliest = next((modality for modality in ("CT", "PT", "MR") if modality in modalities), "")
    if rules and rules.visits:
        require_windows(rules.visits)
        patients, left_out = parted(patients, lambda patient: patient.by_visit(rules))
        exclusions += left_out
    copies = catalogue.earlier_copies
    stand_ins: dict[str, PatientFiles] = {
        patient.fingerprint: replace(patient, series=[copies.get(series.uid, series) for series in patient.series])
        for patient in patients
        if any(series.uid in copies for series in patient.series)
    }
    return Listing(
        patients,
        len(used),
        sizes,
        exclusions,
        _credits(used),
        catalogue.notices,
        source.downloads,
        likeliest,
        stand_ins,
    )


def _mask_kinds(rules: RoiRules) -> tuple[str, ...]:
    return (rules.select.mask_type,) if rules.select.mask_type else MASK_MODALITIES


def _credits(used: list[RemoteSeries]) -> list[dict[str, str]]:
    citations = idc.citations()
    return [
        {"doi": doi, "licence": licence, "citation": citations.get(doi, "")}
        for doi, licence in sorted({(series.doi, series.licence) for series in used})
    ]
