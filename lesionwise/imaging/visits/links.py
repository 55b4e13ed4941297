"""What became of each lesion from one visit to the next."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

Status = Literal["matched", "merged", "split", "new", "gone", "not_covered"]


@dataclass(frozen=True)
class Link:
    """A lesion that is new, gone or not covered has one empty name."""

    lesion: str
    earlier_lesion: str
    status: Status
    distance_mm: float | None = None  # from where the earlier lesion was expected
    doubt: str = ""
    visit: str = ""
    earlier_visit: str = ""
    place: tuple[float, ...] = ()  # for a lesion with no partner, where it would lie in the other scan


Between = Callable[[str, str], Iterable[Link]]  # the links from an earlier visit to a later one
UNLINKED = "no link names it"


def follow(lesions: Mapping[str, Sequence[str]], between: Between) -> list[Link]:
    """Links through all of a patient's visits, given each visit's lesions in order.

    A visit is set against the one before it, and against earlier ones only for what that one could not show. A
    lesion that no link names is not covered, so it never passes for gone or new.
    """
    visits, links = list(lesions), []
    awaited: dict[str, set[str]] = {}  # by the visit that last showed them
    gone: dict[str, set[str]] = {visit: set() for visit in visits}
    for place, visit in enumerate(visits[1:], 1):
        awaited[visits[place - 1]] = set(lesions[visits[place - 1]])
        alone = {name: Link(name, "", "not_covered", doubt=UNLINKED, visit=visit) for name in lesions[visit]}
        pairs, ended = [], []
        for earlier in visits[place - 1 :: -1]:
            is_open = any(link.status == "not_covered" for link in alone.values())
            if not (awaited[earlier] or is_open or (alone and gone[earlier])):
                continue
            found = [replace(link, visit=visit, earlier_visit=earlier) for link in between(earlier, visit)]
            own = [
                link
                for link in found
                if link.lesion in lesions[visit]
                and (
                    link.earlier_lesion in awaited[earlier]
                    or (link.earlier_lesion in gone[earlier] and link.lesion in alone)
                )
            ]
            pairs += own
            alone = {name: link for name, link in alone.items() if all(name != pair.lesion for pair in own)}
            for link in found:
                if not link.earlier_lesion and (before := alone.get(link.lesion)) and before.status == "not_covered":
                    alone[link.lesion] = link if link.status == "new" or before.doubt == UNLINKED else before
            linked = {link.earlier_lesion for link in own}
            told = {link.earlier_lesion: link for link in found if not link.lesion}
            left = [
                told.get(name) or Link("", name, "not_covered", None, UNLINKED, visit, earlier)
                for name in sorted(awaited[earlier] - linked)
            ]
            ended += left
            awaited[earlier] = {link.earlier_lesion for link in left if link.status == "not_covered"}
            gone[earlier] = (gone[earlier] - linked) | {link.earlier_lesion for link in left if link.status == "gone"}
        links += [*_with_status(pairs), *ended, *alone.values()]
    return links


def _with_status(pairs: list[Link]) -> Iterator[Link]:
    parents = Counter(link.lesion for link in pairs)
    children = Counter((link.earlier_visit, link.earlier_lesion) for link in pairs)
    for link in pairs:
        is_split = children[link.earlier_visit, link.earlier_lesion] > 1
        yield replace(link, status="merged" if parents[link.lesion] > 1 else "split" if is_split else "matched")


def by_names(before: Sequence[str], after: Sequence[str]) -> Iterator[Link]:
    """One name is one lesion."""
    earlier, later = ({name.casefold(): name for name in names} for names in (before, after))
    for key, name in earlier.items():
        yield Link(later[key], name, "matched") if key in later else Link("", name, "gone")
    yield from (Link(name, "", "new") for key, name in later.items() if key not in earlier)
