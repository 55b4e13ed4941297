"""A cohort's `clinical` keys. Only the user can say which code means the event."""

import re
from collections import Counter

import pandas as pd

from lesionwise.drafting.lines import comment, only, quoted, setting, with_counts
from lesionwise.errors import counted, some
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import same_patients
from lesionwise.tables.reading import Table
from lesionwise.tables.values import looks_numeric

_TIME = r"time|surviv|follow|days|months|years|duration|length|(?<![a-z])(os|pfs|dfs|fu)(?![a-z])"
_EVENT = r"event|status|dead|death|died|vital|censor|outcome|recur|relaps|progress|control|failure"
_COVARIATE = r"(?<![a-z])(age|sex|gender|grade|stage|ecog)(?![a-z])"
_HOSPITAL = r"site|cent(re|er)|hospital|institut|clinic(?!al)|facility|dataset|cohort"
_ANATOMY = r"tumou?r|primary|disease|cancer|anatom|sub.?site|metasta|recur|relaps|origin|(?<![a-z])ds(?![a-z])"
_UNITS = {"days": "day", "weeks": "week", "months": "month", "years": "year"}
_MOST_CODES = 12


def clinical_lines(table: Table, patient_ids: list[str]) -> list[str]:
    titles = Counter(map(fold, table.header))
    columns = {title: table.values(title).dropna() for title in table.header if title and titles[fold(title)] == 1}
    numeric = [title for title, cells in columns.items() if len(cells) and looks_numeric(cells).mean() > 0.8]
    times = [title for title in numeric if re.search(_TIME, title, re.I) and columns[title].nunique() > 2]
    events = [title for title, cells in columns.items() if 1 < cells.nunique() <= _MOST_CODES and title not in times]
    events = [title for title in events if re.search(_EVENT, title, re.I)]
    time, event = only(times), only(events)
    unit = only([unit for unit, word in _UNITS.items() if times and all(word in fold(title) for title in times)])
    covariates = [title for title in columns if re.search(_COVARIATE, title, re.I) and columns[title].nunique() > 1]

    lines = comment(f"Its columns are {some(filter(None, table.header), 60)}.") + _patient_lines(
        table, list(columns), patient_ids
    )
    lines += comment(
        "The follow-up. Of several columns, as in [died, last_seen], the first that is filled counts. For dates, give "
        "`start` and `end` in place of `time` and `time_unit`."
    )
    lines += setting("time", time, "" if time else f"Likely columns: {some(times, 20)}.")
    lines += setting("time_unit", unit, "" if unit else "days, weeks, months or years")
    lines += (
        comment("The column that says whether the event happened. Likely ones, with their codes:") if events else []
    )
    for title in events:
        lines += comment(
            f"- {title!r}: {with_counts(table.text(title).replace('', 'empty').value_counts().items(), 20)}"
        )
    lines += setting("event", event)
    lines += setting("event_values", None, "The code that means the event, or several, as in [Dead, Deceased].")
    lines += comment("For a binary endpoint, such as response, replace those with `outcome` and `positive_values`.")
    lines += _site_lines(columns)
    lines += comment("Columns for the clinical model. Use only what was known on the day of the scan.")
    return [*lines, f"# covariates: [{', '.join(map(quoted, covariates))}]"]


def _site_lines(columns: dict[str, pd.Series]) -> list[str]:
    """A column that is only called "site" is as often the tumour's, so it is proposed and not set."""
    repeating = [title for title, cells in columns.items() if 1 < cells.nunique() <= len(cells) / 2]
    likely = [
        title for title in repeating if re.search(_HOSPITAL, title, re.I) and not re.search(_ANATOMY, title, re.I)
    ]
    likely.sort(key=lambda title: "site" in fold(title))
    lines = comment("If patients come from several hospitals, name that column. Otherwise a Yes may reflect only that.")
    for title in likely:
        lines += comment(f"- {title!r}: {with_counts(columns[title].value_counts().items(), 8)}")
    return [*lines, f"# site: {quoted(likely[0]) if likely else 'COLUMN'}"]


def _patient_lines(table: Table, titles: list[str], patient_ids: list[str]) -> list[str]:
    shared = Counter({title: len(same_patients(patient_ids, table.text(title).tolist())) for title in titles})
    if not shared.total():
        note = f"No column holds the scans' IDs, such as {some(patient_ids, 3)}. The cohort's `id_map` can pair them."
        return setting("patient", None, note)
    best, most = shared.most_common(1)[0]
    rivals = [title for title in titles if shared[title] == most]
    note = f"{some(rivals)} lists {most:,} of the {counted(len(patient_ids), 'patient')} with scans."
    return setting("patient", best if len(rivals) == 1 else None, note)
