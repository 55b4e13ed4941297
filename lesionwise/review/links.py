"""Readers' decisions about the links into a visit, as links that override the matcher's."""

from collections.abc import Sequence
from dataclasses import replace

from lesionwise.cohort.corrections import ends, uncovered
from lesionwise.imaging.visits.links import Link
from lesionwise.review.decisions import Decision

DISPUTED = "readers disagree about it"


def agreed_links(decisions: Sequence[Decision]) -> list[Link]:
    """A lesion that readers link differently counts as not covered, and so does each that it is linked to."""
    views = [{plain(link) for link in decision.links} for decision in decisions]
    every = list({plain(link): link for decision in decisions for link in decision.links}.values())
    contested = {end for link in every if not all(plain(link) in view for view in views) for end in ends(link)}
    return uncovered(every, contested, DISPUTED)


def plain(link: Link) -> Link:
    """With no more than a reader says of it."""
    is_pair = link.lesion and link.earlier_lesion
    bare = Link(link.lesion, link.earlier_lesion, "matched" if is_pair else link.status, visit=link.visit)
    return replace(bare, earlier_visit=link.earlier_visit) if link.earlier_lesion else bare
