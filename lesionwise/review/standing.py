"""What stands, of all that was decided about one lesion or patient. The page's standing.js follows the same rules.

A row of review.csv overrules readers. Readers who agree decide. Readers who differ leave a dispute.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from lesionwise.review.decisions import Decision, find_lesion
from lesionwise.support.grouping import group

_SAYS = {"accept": "accepts", "reject": "rejects", "replace": "corrects"}


@dataclass(frozen=True)
class Standing:
    applied: list[Decision] = field(default_factory=list)  # they all say the same
    disputed: list[Decision] = field(default_factory=list)
    overruled: list[Decision] = field(default_factory=list)
    outdated: list[Decision] = field(default_factory=list)  # about an outline that has since changed

    @property
    def action(self) -> str:
        return self.applied[0].action if self.applied else ""

    @property
    def is_outdated(self) -> bool:
        """Whether nobody has decided again."""
        return bool(self.outdated) and not (self.applied or self.disputed)

    @property
    def why_left_out(self) -> str:
        """Empty unless it is rejected or disputed."""
        if self.disputed:
            views = dict.fromkeys(f"{own.author} {_SAYS[own.action]} {own.subject}" for own in self.disputed)
            return f"disputed in review: {'; '.join(views)}"
        if self.action != "reject":
            return ""
        reasons = dict.fromkeys(filter(None, (own.reason for own in self.applied)))
        return f"rejected in review: {'; '.join(reasons) or 'no reason was given'}"


def of_lesion(decisions: Sequence[Decision], outline: str | None) -> Standing:
    """`outline` is the digest of the source's, if it is known."""
    current = [own for own in decisions if own.is_about(outline)]
    outdated = [own for own in decisions if not own.is_about(outline)]
    if rows := [own for own in current if own.row]:
        others = [own for own in current if own.reader]
        agreeing = [own for own in others if own.action == rows[0].action]
        overruled = [own for own in others if own not in agreeing]
        return Standing(rows + agreeing, overruled=overruled, outdated=outdated)
    if len({(own.action, own.replacement) for own in current}) > 1:
        return Standing(disputed=current, outdated=outdated)
    return Standing(current, outdated=outdated)


def of_patient(decisions: Sequence[Decision]) -> Standing:
    """Given all about one patient. Whoever passes a lesion, and does not reject its patient, wants the patient kept."""
    standing = of_lesion([own for own in decisions if not (own.lesion or own.visit)], None)
    if standing.action != "reject":
        return standing
    rejecters = {own.reader for own in standing.applied}
    passes = [own for own in decisions if own.lesion and own.action in ("accept", "replace")]
    keepers = [own for own in passes if own.reader not in rejecters]
    if standing.applied[0].row:
        return Standing(standing.applied, overruled=keepers)
    return Standing(disputed=standing.applied + keepers) if keepers else standing


def by_lesion(decisions: Iterable[Decision], names: Collection[str]) -> dict[str, list[Decision]]:
    """For the lesions of one visit. Those that name none of them are under the empty name."""
    return group((own for own in decisions if own.lesion), lambda own: find_lesion(own, names))
