"""Waiting for files that are still being copied. A patient who has only half arrived can look whole."""

from collections.abc import Callable
from dataclasses import replace
from time import sleep

from lesionwise.errors import Exclusion, counted
from lesionwise.pipeline.extraction import Scans
from lesionwise.pipeline.plan import CohortPlan, Plan
from lesionwise.study.sources import TciaSource
from lesionwise.support.hashing import digest
from lesionwise.support.progress import Monitor

SETTLE_SECONDS = 60
LOOKS = 10
_STILL_ARRIVING = "their files were still arriving; the next run looks again"


def once_settled(plan: Plan, plan_again: Callable[[], Plan], seconds: float, monitor: Monitor) -> Plan:
    """The plan, once two listings `seconds` apart agree. A patient whose files keep changing is left out.

    Listings are compared, and not files' times, since copying can keep those and a file server has its own clock.
    """
    if not seconds or all(isinstance(cohort.source, TciaSource) for cohort in plan.study.cohorts.values()):
        return plan
    for _ in range(LOOKS):
        monitor.say(f"The input has changed. Waiting {seconds:g} s in case more is arriving")
        sleep(seconds)
        earlier, plan = plan, plan_again()
        if plan.input_hashes == earlier.input_hashes:
            return plan
    cohorts = {name: _without_arriving(cohort, earlier.scans.get(name)) for name, cohort in plan.cohorts.items()}
    settled = replace(plan, cohorts=cohorts)
    left_out = plan.imaged_patients - settled.imaged_patients
    monitor.say(f"Going on without {counted(left_out, 'patient')} whose files are still arriving")
    return settled


def _without_arriving(cohort: CohortPlan, earlier: Scans | None) -> CohortPlan:
    if not (earlier and isinstance(scans := cohort.source, Scans)):
        return cohort
    before = {(patient.patient_id, patient.fingerprint) for patient in earlier.listing.patients}
    arriving = sorted({p.patient_id for p in scans.listing.patients if (p.patient_id, p.fingerprint) not in before})
    if not arriving:
        return cohort
    waiting = [Exclusion(patient_id, "", "headers", _STILL_ARRIVING, transient=True) for patient_id in arriving]
    patients = [patient for patient in scans.listing.patients if patient.patient_id not in arriving]
    listing = replace(scans.listing, patients=patients, exclusions=scans.listing.exclusions + waiting)
    # Or the next tick would take this run to have covered them, if their last file had just come.
    hashes = cohort.hashes | {"images": digest(cohort.hashes["images"], arriving)}
    return replace(cohort, source=scans._replace(listing=listing), hashes=hashes)
