"""Lines of commented YAML, in which text from a user's files stays text."""

import re
import textwrap
from collections.abc import Iterable

from lesionwise.errors import some
from lesionwise.study.sections import UNDECIDED
from lesionwise.support.progress import printable


def quoted(text: str) -> str:
    return "'" + printable(text).replace("'", "''") + "'"


def comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), 100, break_long_words=False, break_on_hyphens=False)]


def setting(key: str, value: str | None, note: str = "") -> list[str]:
    """With no value, the user must give one before the study runs."""
    return [*comment(note), f"{key}: {UNDECIDED if value is None else quoted(value)}"]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def with_counts(counts: Iterable[tuple[object, int]], most: int = 12) -> str:
    return some([f"{name} ({count})" for name, count in counts], most, quote=False)


def as_pattern(names: Iterable[str]) -> str:
    """Numbers are left open, so that a later patient's fifth lesion matches too."""
    escaped = (re.sub(r"\\([ -])", r"\1", re.escape(name.strip())) for name in names)
    patterns = {pattern.casefold(): pattern for pattern in (re.sub(r"\d+", r"\\d+", name) for name in sorted(escaped))}
    return "|".join(patterns.values())


def only(candidates: list[str]) -> str | None:
    return candidates[0] if len(candidates) == 1 else None
