"""What every part of a study file shares: how it is read, checked, and its mistakes worded."""

import difflib
from collections import ChainMap
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

import regex
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from lesionwise.errors import InputError, some
from lesionwise.support import limits
from lesionwise.support.locations import read_input, resolve

UNDECIDED = "CHOOSE"  # what `init` writes where only the user can know


def locate(location: str, info: ValidationInfo) -> str:
    return resolve(location, info.context["base"] if info.context else ".")


def _compiles(pattern: str) -> str:
    try:
        _compiled(pattern)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def matches(pattern: str, name: str) -> regex.Match[str] | None:
    """The one rule for every pattern in a study: the whole name, ignoring case."""
    try:
        return _compiled(pattern).fullmatch(name.strip(), concurrent=False, timeout=limits.PATTERN_SECONDS)
    except TimeoutError:
        raise InputError(
            f"the pattern '{pattern}' is too slow on a name of {len(name)} characters. Avoid a repeat inside a "
            r"repeat: write '[\w ]+' for '(\w+ ?)+'"
        ) from None


@lru_cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.IGNORECASE)


Location = Annotated[str, AfterValidator(locate)]
Pattern = Annotated[str, AfterValidator(_compiles)]
Names = Annotated[
    list[str],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, list[str | float | bool] | str | float | bool
    ),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                close = difflib.get_close_matches(str(key), known, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {some(known, 30)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        if undecided := [key for key, value in given.items() if value in (UNDECIDED, [UNDECIDED])]:
            raise ValueError(f"replace {UNDECIDED} under {some(undecided, quote=False)}")
        return {key: value for key, value in given.items() if value not in ("", "null", "~")}


Parsed = TypeVar("Parsed", bound=Section)


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding, as utf-8, cp1252, cp1251, gbk, cp932 and cp949 are") from None
    return name


class TableFormat(Section):
    sheet: str | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    missing_values: Names = []
    decimal: Literal[".", ","] | None = None


def apply_merge_keys(node: Any, done: set[int]) -> None:
    """YAML's `<<: *anchor`, which the base loader leaves alone. A mapping's own keys win, then the first merged."""
    if not isinstance(node, dict | list) or id(node) in done:
        return
    done.add(id(node))
    for child in node.values() if isinstance(node, dict) else node:
        apply_merge_keys(child, done)
    if isinstance(node, dict) and "<<" in node:
        merged = node["<<"] if isinstance(node["<<"], list) else [node["<<"]]
        if all(isinstance(mapping, dict) for mapping in merged):
            del node["<<"]
            node.update(ChainMap(node, *merged))


def parse_section(section: type[Parsed], content: Any) -> Parsed:
    try:
        return section.model_validate(content)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def read_yaml(location: str, what: str, loader: Literal["base", "safe"]) -> dict[str, Any]:
    try:
        content = YAML(typ=loader, pure=True).load(read_input(location, what, limits.SETTINGS_BYTES))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or type(error).__name__
        raise InputError(f"{what} {location} is not valid YAML{where}: {problem}") from None
    if not isinstance(content, dict):
        raise InputError(f"{what} {location} must hold keys and values")
    return content


def explain(error: ValidationError) -> str:
    def line(detail: ErrorDetails) -> str:
        key = ".".join(str(part) for part in detail["loc"] if not str(part).startswith("<"))
        message = "is required" if detail["type"] == "missing" else detail["msg"].removeprefix("Value error, ")
        return f"{key}: {message}" if key else message

    return "; ".join(line(detail) for detail in error.errors()[:8])
