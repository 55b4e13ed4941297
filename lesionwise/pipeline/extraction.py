"""Extracting a cohort: each patient read once, their large lesions shared among the workers, nothing done twice."""

import contextvars
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from more_itertools import constrained_batches

from lesionwise.cohort.from_scans import PatientFeatures, collect
from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import DownloadFailed, Exclusion, RunError, Stage, Transient, cause, counted
from lesionwise.features.lesions import LesionJob, ReadPatient, compute_each, read_and_compute
from lesionwise.features.records import CACHE_ENTRY, PATIENT_RECORD, Extraction, PatientRecord, Vector, Work
from lesionwise.imaging.files import OutOfReach
from lesionwise.pipeline.linking import Linker
from lesionwise.sources.patient import Listing, PatientFiles, require_match
from lesionwise.store import Store
from lesionwise.support.executor import ATTEMPTS, Executor, Result, WorkerLost
from lesionwise.support.hashing import seed_from
from lesionwise.support.progress import Monitor

AUDITED_PATIENTS = 3
# A job costs more than the kernels take over a small lesion. So the worker that reads a patient computes crops up to
# this many voxels in all, and the rest travel in batches.
READER_VOXELS = 2_000_000
_BATCH_LESIONS, _BATCH_VOXELS = 16, 500_000


class Scans(NamedTuple):
    """A cohort that has yet to be extracted."""

    listing: Listing
    extraction: Extraction


class PatientFailed(Transient):
    """A patient is left out of this run, and will be tried again in the next."""

    def __init__(self, exclusion: Exclusion) -> None:
        super().__init__(exclusion)
        self.exclusion = exclusion

    def __str__(self) -> str:
        return self.exclusion.reason


class CohortExtractor:
    """What the extraction of one cohort's patients has in common."""

    def __init__(
        self, name: str, listing: Listing, extraction: Extraction, store: Store, executor: Executor, monitor: Monitor
    ) -> None:
        self.name, self.monitor = name, monitor
        self._listing, self._extraction = listing, extraction
        self._store, self._executor = store, executor
        self._downloads = threading.Semaphore(listing.most_at_once) if listing.most_at_once else nullcontext()
        self._audits = threading.Semaphore(AUDITED_PATIENTS if extraction.engine == "kernels" else 0)
        self._reader_voxels = 0
        self._cached_keys: object = frozenset()  # workers cannot see the cache, so they are told what it holds
        self._roi_names: set[str] = set()  # in memory alone, since an unmatched name may identify someone

    def run(self, each_patient: "PatientStage") -> LesionTable:
        # In seeded order, since the first to be read are the sample that is checked against PyRadiomics.
        patients = sorted(
            self._listing.patients, key=lambda patient: seed_from(self._extraction.seed, patient.patient_id)
        )
        patients = list(map(self._reachable, patients))
        with ThreadPoolExecutor(8) as pool:
            cached = list(pool.map(self._cached, patients))
        if all(features is None or _has_no_match(features.record) for features in cached):
            cached = [None] * len(patients)  # the cache cannot tell the user which names there are
        done = [features for features in cached if features]
        pending = [patient for patient, features in zip(patients, cached, strict=True) if not features]
        unit = "visit" if self._extraction.rules.visits else "patient"
        self.monitor.say(f"{self.name}: {counted(len(pending), unit)} to extract, {len(done):,} cached")
        if pending:
            if self._readers_should_compute(len(pending)):
                self._reader_voxels = READER_VOXELS
                self._cached_keys = self._executor.share(self._store.cached_keys("lesions"))
            extracted = _a_few_at_a_time(
                [partial(self._or_excluded, each_patient, own) for own in pending], self._executor
            )
            done += self.monitor.track(extracted, f"Extracting {self.name}", len(pending))
        if self._roi_names and all(_has_no_match(patient.record) for patient in done):
            require_match(self._extraction.rules.rois, self._roi_names, f"cohort {self.name!r}")
        lesions = collect(done, self._extraction, self._listing)
        if not (self._extraction.rules.visits and len(lesions)):
            return lesions
        linker = Linker(patients, self._extraction, self._store, self._executor, self._listing, self._downloads)
        calls = linker.calls(lesions)
        linked = self.monitor.track(_a_few_at_a_time(calls, self._executor), f"Linking {self.name}", len(calls))
        return linker.added_to(lesions, list(linked))

    def extract(self, patient: PatientFiles) -> PatientFeatures:
        """Raises PatientFailed for a failure that may pass. Whatever was finished is in the cache by then."""
        try:
            read = self._read(patient)
        except RunError:
            raise
        except Exception as error:  # its own text and traceback may hold a path
            stage: Stage = "fetch" if isinstance(error, DownloadFailed) else "image"
            raise PatientFailed(Exclusion(patient.patient_id, "", stage, cause(error), transient=True)) from None
        self._roi_names.update(read.roi_names)
        self._store.cache("patients", self._extraction.patient_key(patient), read.record)
        features = replace(self._compute(read), when=patient.when)
        if features.lost:
            raise PatientFailed(features.lost)
        return features

    def _or_excluded(self, each_patient: "PatientStage", patient: PatientFiles) -> PatientFeatures:
        try:
            return each_patient(self, patient)
        except PatientFailed as failure:  # one bad scan never stops a cohort
            self.monitor.warn(f"{patient.patient_id} is left out of this run: {failure}")
            return PatientFeatures(PatientRecord(patient.patient_id, exclusions=[failure.exclusion]), when=patient.when)

    def _readers_should_compute(self, patients: int) -> bool:
        """Not at PyRadiomics' pace, nor while holding one of a few places to download, nor while workers stand idle."""
        if self._extraction.engine != "kernels" or self._listing.most_at_once:
            return False
        return patients >= self._executor.slots

    def _reachable(self, patient: PatientFiles) -> PatientFiles:
        stand_in = self._listing.stand_ins.get(patient.fingerprint) if self._listing.stand_ins else None
        return stand_in if stand_in and not self._cached(patient) else patient

    def _cached(self, patient: PatientFiles) -> PatientFeatures | None:
        record = self._store.cached("patients", self._extraction.patient_key(patient), PATIENT_RECORD)
        if record is None:
            return None
        work = self._extraction.work(record)
        vectors = self._cached_vectors(record, work)
        return PatientFeatures(record, vectors, when=patient.when) if len(vectors) == len(work) else None

    def _cached_vectors(self, record: PatientRecord, work: list[Work]) -> dict[Work, Vector]:
        vectors = {}
        for index, variant in work:
            key = self._extraction.lesion_key(record.lesions[index], variant)
            if entry := self._store.cached("lesions", key, CACHE_ENTRY):
                vectors[index, variant] = Vector.of(**entry)
        return vectors

    def _read(self, patient: PatientFiles) -> ReadPatient:
        audit = self._audits.acquire(blocking=False)
        audited = False
        try:
            with self._downloads:
                read = self._read_with_less_each_time(patient, audit)
            audited = bool(read.record.audits)
            return read
        finally:
            if audit and not audited:
                self._audits.release()

    def _read_with_less_each_time(self, patient: PatientFiles, audit: bool) -> ReadPatient:
        """If the worker goes down, the blame must fall on the lesion, the check or the scan that took it."""
        if self._reader_voxels:
            with suppress(WorkerLost):
                return self._on_worker(patient, audit, self._reader_voxels, attempts=1)
        if audit:
            with suppress(WorkerLost):
                return self._on_worker(patient, audit=True)
        return self._on_worker(patient, audit=False)

    def _on_worker(self, patient: PatientFiles, audit: bool, voxels: int = 0, attempts: int = ATTEMPTS) -> ReadPatient:
        download = self._listing.download_seconds(patient.patient_id)
        submit = partial(self._executor.submit, read_and_compute, extra_seconds=download, attempts=attempts)
        settings = (self._extraction, audit, voxels, self._cached_keys)
        try:
            return submit(patient, *settings)()
        except OutOfReach:  # the worker does not share this machine's disk
            return submit(patient.portable(), *settings)()

    def _compute(self, read: ReadPatient) -> PatientFeatures:
        record = read.record
        vectors = self._cached_vectors(record, list(read.jobs))
        jobs = {work: job for work, job in read.jobs.items() if work not in vectors}
        fanned_out = zip(jobs, self._fan_out(list(jobs.values())), strict=True)
        computed = set()
        for (index, variant), vector in chain(read.vectors.items(), fanned_out):
            vectors[index, variant] = vector
            if variant == "real":
                computed.add(index)
            if not vector.transient:
                key = self._extraction.lesion_key(record.lesions[index], variant)
                self._store.cache("lesions", key, vector.cache_entry())
        in_order = {work: vectors[work] for work in self._extraction.work(record)}
        return PatientFeatures(record, in_order, frozenset(computed))

    def _fan_out(self, jobs: list[LesionJob]) -> Iterator[Vector]:
        """Sends every batch now, and gives the vectors in order as they come."""
        most = _BATCH_LESIONS if self._extraction.engine == "kernels" else 1
        batches = constrained_batches(jobs, _BATCH_VOXELS, most, get_len=lambda job: job.size, strict=False)
        return chain.from_iterable([self._submit(batch) for batch in batches])

    def _submit(self, batch: Sequence[LesionJob]) -> Iterator[Vector]:
        """After a batch fails, each of its lesions goes alone, so that only the culprit is blamed."""
        alone = len(batch) == 1
        result = self._executor.submit(compute_each, batch, self._extraction, attempts=ATTEMPTS if alone else 1)

        def vectors() -> Iterator[Vector]:
            try:
                yield from result()
            except RunError:
                raise
            except Exception as error:
                if alone:
                    yield Vector(failure=cause(error), transient=True)
                else:
                    yield from chain.from_iterable([self._submit([job]) for job in batch])

        return vectors()


PatientStage = Callable[[CohortExtractor, PatientFiles], PatientFeatures]


def extract_patient(cohort: CohortExtractor, patient: PatientFiles) -> PatientFeatures:
    features = cohort.extract(patient)
    cohort.monitor.log(f"{patient.patient_id}: {counted(len(features.record.lesions), 'lesion')} read")
    for exclusion in features.exclusions:
        cohort.monitor.warn(f"{patient.patient_id} {exclusion.lesion or 'is excluded'}: {exclusion.reason}")
    return features


def extract_cohorts(
    cohorts: dict[str, Scans],
    store: Store,
    executor: Executor,
    monitor: Monitor,
    each_patient: PatientStage = extract_patient,
) -> dict[str, LesionTable]:
    """If the kernels disagree with PyRadiomics anywhere, PyRadiomics does every cohort again."""
    extracted = {
        name: CohortExtractor(name, listing, extraction, store, executor, monitor).run(each_patient)
        for name, (listing, extraction) in cohorts.items()
    }
    audits = {name: lesions.log.audits for name, lesions in extracted.items() if lesions.log}
    if not any(audit.disagreements for of_cohort in audits.values() for audit in of_cohort):
        return extracted
    monitor.say("The compiled kernels disagree with PyRadiomics, which will compute every feature instead.")
    slow = {
        name: Scans(listing, replace(extraction, engine="pyradiomics"))
        for name, (listing, extraction) in cohorts.items()
    }
    again = extract_cohorts(slow, store, executor, monitor, each_patient)
    return {
        name: replace(table, log=table.log and replace(table.log, audits=audits[name])) for name, table in again.items()
    }


def extract_uncached(listing: Listing, extraction: Extraction, executor: Executor) -> LesionTable:
    """For input that belongs to no study."""
    with tempfile.TemporaryDirectory() as cache:
        return extract_cohorts({"input": Scans(listing, extraction)}, Store(cache), executor, Monitor())["input"]


def _has_no_match(record: PatientRecord) -> bool:
    """Whether the patient was read, and no ROI of theirs matched."""
    return not record.lesions and not any(exclusion.transient or exclusion.lesion for exclusion in record.exclusions)


def _a_few_at_a_time(calls: Sequence[Callable[[], Result]], executor: Executor) -> Iterator[Result]:
    if executor.patients_at_once == 1:  # in the caller's thread, where Ctrl-C reaches it
        yield from (call() for call in calls)
        return
    pool = ThreadPoolExecutor(len(calls))  # it starts a thread only when it has none idle
    waiting = list(reversed(calls))
    running: set[Future[Result]] = set()
    try:
        while waiting or running:
            room = executor.patients_at_once - len(running)  # asked each time, since a cluster may grow
            for _ in range(min(room, len(waiting))):
                running.add(pool.submit(contextvars.copy_context().run, waiting.pop()))
            finished, running = wait(running, timeout=30, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    finally:
        pool.shutdown(wait=False)  # after a failure, closing the cluster is what ends the others
