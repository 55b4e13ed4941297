"""python docs/write_api_reference.py > docs/api-reference.md"""

import inspect
import re
from collections.abc import Callable

import lesionwise
from lesionwise.models.file import ModelFile

ORDER = [
    "extract",
    "follow",
    "read_outcomes",
    "added_value",
    "events_needed",
    "fit",
    "validate",
    "recalibrate",
    "predict",
    "load_model",
    "aggregate",
    "compare_methods",
    "run",
]


def entry(name: str, function: Callable[..., object]) -> list[str]:
    signature = inspect.signature(function)
    parameters = [own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"]
    call = signature.replace(parameters=parameters, return_annotation=signature.empty)
    summary, *sections = re.split(r"\n(\w+)\n-+\n", inspect.getdoc(function))
    lines = [f"## {name}", "", f"`{name}{call}`", "", summary]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            lines += ["Example:", "", re.sub(r"^(>>> |\.\.\. )?", "    ", text.strip(), flags=re.MULTILINE), ""]
            continue
        items = re.findall(r"^(\S.*)\n((?: .*\n?)+)", text, re.MULTILINE)
        lines += [f"{title}:", "", *(f"- `{term}`: {' '.join(meaning.split())}" for term, meaning in items), ""]
    return lines


def reference() -> str:
    assert sorted(ORDER) == lesionwise.__all__
    lines = [
        "# API reference",
        "",
        "Each is a function of `lesionwise`. [The Python API](python-api.md) shows them in use.",
        "",
    ]
    for name in ORDER:
        lines += entry(name, getattr(lesionwise, name))
    return "\n".join([*lines, *entry("model.save", ModelFile.save)])


if __name__ == "__main__":
    print(reference(), end="")
