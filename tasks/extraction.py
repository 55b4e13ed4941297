"""Extracting a cohort: one task for each patient, their slow lesions fanned out as Dask jobs, nothing done twice."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from more_itertools import constrained_batches

from lesionwise.errors import DownloadFailed, Exclusion, RunError, Stage, cause, counted
from lesionwise.features.collection import Extracted, PatientFeatures, collect
from lesionwise.features.lesions import Started, compute, start_patient
from lesionwise.features.records import FEATURES, PATIENT_RECORD, Extraction, PatientRecord, Variant
from lesionwise.features.vectors import Packed, Vector
from lesionwise.imaging.files import OutOfReach
from lesionwise.sources.patient import Listing, Patient, require_match
from lesionwise.store import Store
from lesionwise.support.hashing import seed_from
from lesionwise.tasks.guard import Sealed, WorkerLost
from lesionwise.tasks.monitor import Monitor
from lesionwise.tasks.workers import ATTEMPTS, Workers

AUDITED_PATIENTS = 3
_BATCH_LESIONS, _BATCH_VOXELS = 16, 500_000
_IN_READER_SECONDS = 2  # after which a patient's other lesions are shared among the workers
_MOST_THREADS = 256
_SLOW_BYTES_A_SECOND = 100_000


def extract_cohorts(
    cohorts: dict[str, tuple[Listing, Extraction]], store: Store, workers: Workers, monitor: Monitor
) -> dict[str, Extracted]:
    """If the kernels disagree with PyRadiomics anywhere, PyRadiomics does every cohort again."""
    extracted = {name: _CohortExtractor(name, *work, store, workers, monitor).run() for name, work in cohorts.items()}
    if not any(audit.disagreements for own in extracted.values() for audit in own.audits):
        return extracted
    monitor.say("The compiled kernels disagree with PyRadiomics, which will compute every feature instead.")
    slow = {
        name: (listing, replace(extraction, engine="pyradiomics")) for name, (listing, extraction) in cohorts.items()
    }
    again = extract_cohorts(slow, store, workers, monitor)
    return {name: replace(own, audits=extracted[name].audits) for name, own in again.items()}


class _CohortExtractor:
    def __init__(
        self,
        name: str,
        listing: Listing,
        extraction: Extraction,
        store: Store,
        workers: Workers,
        monitor: Monitor,
    ) -> None:
        self._name, self._listing, self._extraction = name, listing, extraction
        self._store, self._workers, self._monitor = store, workers, monitor
        self._downloads = threading.Semaphore(listing.most_at_once) if listing.most_at_once else nullcontext()
        self._audits = threading.Semaphore(AUDITED_PATIENTS if extraction.engine == "kernels" else 0)

    def run(self) -> Extracted:
        # In seeded order, since the first to be read are the sample that is checked against PyRadiomics.
        patients = sorted(
            self._listing.patients, key=lambda patient: seed_from(self._extraction.seed, patient.patient_id)
        )
        with ThreadPoolExecutor(8) as pool:
            cached = list(pool.map(self._cached, patients))
        done = [found for found in cached if found]
        pending = [patient for patient, found in zip(patients, cached, strict=True) if not found]
        self._monitor.say(f"{self._name}: {counted(len(pending), 'patient')} to extract, {len(done):,} cached")
        readers_compute = self._readers_should_compute(len(pending))
        tasks = [
            partial(
                self._monitor.run,
                "extract-patient",
                f"{self._name}: {p.patient_id}",
                partial(self._extract, p, readers_compute),
            )
            for p in pending
        ]
        done += self._monitor.track(self._a_few_at_a_time(tasks), f"Extracting {self._name}", len(tasks))
        names = {name for patient in done for name in patient.record.roi_names}
        if names and not any(e.transient for patient in done for e in patient.record.exclusions):
            require_match(self._extraction.rules.rois, names, f"cohort {self._name!r}")
        return collect(done, self._extraction.engine)

    def _readers_should_compute(self, patients: int) -> bool:
        """Not at PyRadiomics' pace, nor while holding one of a few places to download, nor while workers stand idle."""
        suits = self._extraction.engine == "kernels" and not self._listing.most_at_once
        # Workers cannot see the cache, so they would compute again any lesion that it holds.
        if not (suits and patients) or self._store.has_any_cached("lesions"):
            return False
        return patients >= self._workers.slots

    def _a_few_at_a_time(self, tasks: Sequence[Callable[[], PatientFeatures]]) -> Iterator[PatientFeatures]:
        """Enough patients in hand to keep the workers busy, and no more, so that memory stays flat."""
        pool, waiting, running = (
            ThreadPoolExecutor(_MOST_THREADS),
            list(reversed(tasks)),
            set[Future[PatientFeatures]](),
        )
        try:
            while waiting or running:
                room = min(2 * self._workers.slots + 1, _MOST_THREADS) - len(running)
                running |= {
                    pool.submit(contextvars.copy_context().run, waiting.pop()) for _ in range(min(room, len(waiting)))
                }
                finished, running = wait(running, timeout=30, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        finally:
            pool.shutdown(wait=False)  # after a failure, closing the cluster is what ends the others

    def _cached(self, patient: Patient) -> PatientFeatures | None:
        record = self._store.cached("patients", self._extraction.patient_key(patient), PATIENT_RECORD)
        if record is None:
            return None
        work = self._extraction.work(record)
        vectors = self._cached_vectors(record, work)
        return PatientFeatures(record, vectors) if len(vectors) == len(work) else None

    def _cached_vectors(
        self, record: PatientRecord, work: list[tuple[int, Variant]]
    ) -> dict[tuple[int, Variant], Vector]:
        return {
            (index, variant): Vector.of(features)
            for index, variant in work
            if (
                features := self._store.cached(
                    "lesions", self._extraction.lesion_key(record.lesions[index], variant), FEATURES
                )
            )
        }

    def _extract(self, patient: Patient, readers_compute: bool) -> PatientFeatures:
        try:
            started = self._start(patient, compute_too=readers_compute)
        except RunError:
            raise
        except Exception as error:  # one bad scan never stops a cohort
            stage: Stage = "fetch" if isinstance(error, DownloadFailed) else "image"
            lost = Exclusion(patient.patient_id, "", stage, cause(error), True)
            started = Started(PatientRecord(patient.patient_id, exclusions=[lost]), {}, {})
        else:
            self._store.cache("patients", self._extraction.patient_key(patient), started.record)
        for exclusion in started.record.exclusions:
            self._monitor.warn(f"{patient.patient_id} {exclusion.lesion} is excluded: {exclusion.reason}")
        return self._finish(started)

    def _start(self, patient: Patient, compute_too: bool) -> Started:
        audit, audited = self._audits.acquire(blocking=False), False
        try:
            with self._downloads:
                started = self._start_with_less_each_time(patient, audit, compute_too)
            audited = bool(started.record.audits)
            return started
        finally:
            if audit and not audited:
                self._audits.release()

    def _start_with_less_each_time(self, patient: Patient, audit: bool, compute_too: bool) -> Started:
        """A lesion that takes its worker down, while computed or while checked, must not take its patient along."""
        if compute_too:
            with suppress(WorkerLost):
                return self._on_worker(patient, audit, _IN_READER_SECONDS, attempts=1)
        if audit:
            with suppress(WorkerLost):
                return self._on_worker(patient, audit=True)
        return self._on_worker(patient, audit=False)

    def _on_worker(self, patient: Patient, audit: bool, seconds: float = 0, attempts: int = ATTEMPTS) -> Started:
        download = self._listing.download_bytes.get(patient.patient_id, 0) / _SLOW_BYTES_A_SECOND
        submit = partial(self._workers.submit, start_patient, extra_seconds=download + seconds, attempts=attempts)
        try:
            return submit(Sealed(patient), self._extraction, audit, seconds).result()
        except OutOfReach:  # the worker does not share this machine's disk
            return submit(patient.portable(), self._extraction, audit, seconds).result()

    def _finish(self, started: Started) -> PatientFeatures:
        record, work = started.record, self._extraction.work(started.record)
        left = [key for key in work if key not in started.features]
        vectors = self._cached_vectors(record, left)
        computed = frozenset(index for index, variant in work if variant == "real" and (index, variant) not in vectors)
        wanted = [key for key in left if key not in vectors]
        results = self._fan_out(started, wanted)
        vectors |= {key: self._keep(record, *key, features) for key, features in started.features.items()}
        for key, result in zip(wanted, results, strict=True):
            try:
                features = result()
            except RunError:
                raise
            except Exception as error:  # not cached, so the next run tries again
                vectors[key] = Vector(failure=cause(error), transient=True)
            else:
                vectors[key] = self._keep(record, *key, features)
        for index in sorted(computed):
            if failure := vectors[index, "real"].failure:
                self._monitor.warn(f"{record.patient_id} {record.lesions[index].lesion} is excluded: {failure}")
        return PatientFeatures(record, {key: vectors[key] for key in work}, computed)

    def _keep(self, record: PatientRecord, index: int, variant: Variant, features: Packed) -> Vector:
        key = self._extraction.lesion_key(record.lesions[index], variant)
        self._store.cache_packed("lesions", key, features.cache_entry)
        return features.vector

    def _fan_out(self, started: Started, wanted: list[tuple[int, Variant]]) -> Iterator[Callable[[], Packed]]:
        extraction = self._extraction
        calls = [
            (started.crops[index], variant, extraction.seed_for(started.record.lesions[index], variant), extraction)
            for index, variant in wanted
        ]
        # A job costs more than the kernels take over a small lesion, so those travel together.
        batches = constrained_batches(
            calls,
            _BATCH_VOXELS,
            _BATCH_LESIONS if extraction.engine == "kernels" else 1,
            get_len=lambda call: call[0].voxels.size,
            strict=False,
        )
        return chain.from_iterable([self._workers.submit_together(compute, list(batch)) for batch in batches])
