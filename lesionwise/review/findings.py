"""What became of each decision in a run, so that none is passed over in silence."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import counted, some
from lesionwise.review.agreement import agreement_table
from lesionwise.review.decisions import Decision, Review
from lesionwise.review.links import DISPUTED, plain
from lesionwise.review.settled import Settled
from lesionwise.support.grouping import group

_COLUMNS = ["patient_id", "visit", "lesion", "about", "by", "decision", "reason", "time", "effect"]
_NAMED = 6


@dataclass(frozen=True)
class Findings:
    review: Review
    lesions: LesionTable  # of a cohort of images, once admitted

    @cached_property
    def effects(self) -> dict[Decision, str]:
        """`applied`, `disputed`, `overruled`, `outdated`, `unmatched`, or `left_out` with its patient or visit."""
        settled = Settled(self.review, self.lesions)
        known = set(self.lesions.found_ids)
        effects = {own: "applied" if own.visit and not own.lesion else "left_out" for own in self.review.decisions}
        for own in (own for own in self.review.decisions if own.links):
            is_current = own in settled.links.get((own.patient_id, own.visit), [])
            effects[own] = "left_out" if settled.is_left_out(own) else self._on_links(own) if is_current else "outdated"
        for standing in (*settled.lesions.values(), *settled.patients.values()):
            for effect in ("applied", "disputed", "overruled", "outdated"):
                effects |= dict.fromkeys(getattr(standing, effect), effect)
        in_dispute = {own.patient_id for own, effect in effects.items() if effect == "disputed" and not own.links}
        effects |= {own: "left_out" for own in effects if effects[own] == "applied" and own.patient_id in in_dispute}
        absent = [own for own in self.review.readers if own.patient_id not in known]
        return effects | dict.fromkeys([*settled.unmatched, *absent, *self.review.strays], "unmatched")

    def _on_links(self, decision: Decision) -> str:
        timelines = self.lesions.follow_up.timelines if self.lesions.follow_up else {}
        if not (timeline := timelines.get(decision.patient_id)):
            return "left_out"
        links = [link for link in timeline.links if link.visit == decision.visit]
        if any(link.doubt == DISPUTED for link in links):
            return "disputed"
        # A rejected lesion takes its own link with it, and that overrules nobody.
        given = {
            plain(link)
            for link in decision.links
            if link.lesion in timeline.sizes.get(link.visit, ())
            or link.earlier_lesion in timeline.sizes.get(link.earlier_visit, ())
        }
        return "applied" if given <= set(map(plain, links)) else "overruled"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        rows = [
            (own.patient_id, own.visit, own.lesion, _about(own), own.author, own.action, own.reason, own.time, effect)
            for own, effect in self.effects.items()
        ]
        return {
            "review_decisions": pd.DataFrame(sorted(rows), columns=_COLUMNS, dtype="str"),
            "reader_agreement": agreement_table(self.review.unaided),
        }

    @property
    def warnings(self) -> Iterator[str]:
        by_effect = group(self.effects, lambda own: (self.effects[own], bool(own.links)))
        if disputed := by_effect.get(("disputed", False)):
            whole = {own.patient_id for own in disputed if not own.lesion}
            subjects = [own.patient_id if own.patient_id in whole else own.subject for own in disputed]
            patients = counted(len({own.patient_id for own in disputed}), "patient")
            yield (
                f"Readers disagree about {_listed(subjects)}. That leaves out {patients}, "
                "until they agree or a row in review.csv settles it."
            )
        if disputed := by_effect.get(("disputed", True)):
            yield (
                f"Readers disagree about {_listed([own.subject for own in disputed])}. The lesions in dispute count as "
                "not covered, until they agree or the `links` table settles it."
            )
        for effect, is_links, why in (
            ("overruled", False, "review.csv overrules"),
            ("overruled", True, "The `links` table, or a change to a lesion or an earlier link, overrules"),
            ("outdated", False, "Not applied, since the outline has changed:"),
            ("outdated", True, "Not applied, since an outline has changed:"),
            ("unmatched", False, "Not applied, since no cohort with this review has that lesion or patient:"),
            ("unmatched", True, "Not applied, since no cohort with this review has that patient:"),
        ):
            if decisions := by_effect.get((effect, is_links)):
                yield f"{why} {_listed([f'{own.author} on {own.subject}' for own in decisions])}."


def _about(decision: Decision) -> str:
    return "outline" if decision.lesion else "links" if decision.links else "visit" if decision.visit else "patient"


def _listed(items: list[str]) -> str:
    return some(dict.fromkeys(items), _NAMED, quote=False)
