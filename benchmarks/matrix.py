"""MATRIX.md, the published result of every case.

The file is also the only store of those results. It is read back, so that a few cases can be measured again while the
others keep their rows. A row is a dict of the cells' text, by column title.
"""

import re

from benchmarks.cases import CASES
from benchmarks.results import ratio

TITLES = {
    "headline": "Headline",
    "paths": "Other paths",
    "partitions": "Partitioned files, beside a plain copy",
    "iceberg": "Iceberg",
    "stand-ins": "Against stand-ins, where only the client's cost counts",
    "features": "Cursor runs, verify, merge and masks",
    "mirror": "Mirror, beside a plain copy",
    "history": "History, beside a plain copy",
    "against-dlt": "Mirror and history, beside dlt",
    "mirror-shapes": "Mirror of other shapes",
    "log": "A backlog in the change log, where the rows are its changes",
    "log-latency": "The change log's lag, and runs with nothing to do",
    "log-shapes": "Backlogs of other shapes",
    "doors": "The command, the Python API, job files and Airflow",
    "airflow": "Airflow, where wall time is the task's own",
    "shapes": "Other shapes",
    "untuned": "Two shapes that nothing was tuned on",
    "small": "Small tables",
    "distance": "Small tables, 20 ms away",
    "start-up": "Start-up",
    "growth": "Growth",
}

INTRODUCTION = """\
# Benchmark matrix

`python -m benchmarks report` writes this file. [Performance](../docs/performance.md) gives the method, and the
[README](README.md#names-of-cases) explains the names of the cases.

A pair of figures is tableferry / peer. Speed is the peer's wall time divided by tableferry's. "Measured on" is the
release or commit of tableferry, and "Set-up" is one of these:
"""


def _seconds(value):
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def _megabytes(value):
    return f"{value / 1e6:,.0f}" if value >= 1e7 else f"{value / 1e6:.1f}"


MEASURES = {
    "Wall, s": ("wall", _seconds),
    "Client CPU, s": ("cpu", _seconds),
    "Server CPU, s": ("server_cpu", _seconds),
    "Peak memory, MB": ("memory", _megabytes),
    "Output, MB": ("size", _megabytes),
    "Temporary files, MB": ("disk", _megabytes),
    "Worst lag, s": ("lag", _seconds),
    "Median lag, s": ("median_lag", _seconds),
    "Transactions a second": ("rate", "{:,.0f}".format),
    "Round trips": ("round_trips", "{:,.0f}".format),
    "Statements": ("statements", "{:,.0f}".format),
    "Uploaded, kB": ("uploaded", lambda value: f"{value / 1e3:,.0f}"),
}
COLUMNS = ["Case", "Rows", "Runs", "Speed", *MEASURES, "Measured on", "Set-up", "Note"]


def measured_rows(results):
    """A row for each case that has a saved result."""
    rows = {}
    for case in CASES:
        if case.name in results:
            rows[case.name] = row_for(case, results[case.name])
            if case.cores == 1 and (estimate := _estimate_for_more_cores(case, results)):
                rows[case.name]["Note"] = estimate
    return rows


def row_for(case, result):
    ours = result.get("ours", {})
    row = {
        "Case": case.name,
        "Rows": f"{ours['rows']:,.0f}" if "rows" in ours else "",
        "Runs": str(len(ours.get("walls", ()))),
        "Speed": _speed_cell(case, result),
        "Measured on": result["commit"],
        "Set-up": f"Scale {result['scale']:g} on {result['hardware']}, with {result['versions']}.",
        "Note": " ".join([*_notes(result), *_notes_on_goals(case, result)]),
    }
    sides = [result[role] for role in ("ours", "peer") if role in result]
    for title, (measure, show) in MEASURES.items():
        row[title] = ""
        if any(side.get(measure) for side in sides):
            row[title] = " / ".join(show(side[measure]) if measure in side else "–" for side in sides)
    return row


def speed(row):
    """How many times as fast as the peer, or None if the row does not say."""
    return float(row["Speed"].partition("×")[0]) if row["Speed"] else None


def misses_goal(row):
    return "(goal " in row["Speed"] or "(goal " in row["Note"]


def with_cases(rows):
    """Each row with its case, in the order of the cases. The row of a case that no longer exists is dropped."""
    return [(case, rows[case.name]) for case in CASES if case.name in rows]


def markdown(rows):
    listed = with_cases(rows)
    set_ups = list(dict.fromkeys(row["Set-up"] for _, row in listed))
    numbers = {set_up: str(number) for number, set_up in enumerate(set_ups, 1)}
    lines = [INTRODUCTION, *(f"{number}. {set_up}" for set_up, number in numbers.items())]
    for group, title in TITLES.items():
        members = [row | {"Set-up": numbers[row["Set-up"]]} for case, row in listed if case.group == group]
        if members:
            lines += ["", f"## {title}", "", table(members, COLUMNS)]
    return "\n".join(lines) + "\n"


def parse(text):
    """The rows that `markdown` was given."""
    set_ups = dict(re.findall(r"^(\d+)\. (.+)$", text, re.MULTILINE))
    rows = {}
    for block in text.split("\n\n"):
        if block.startswith("| Case |"):
            titles, _rule, *body = (_cells(line) for line in block.splitlines())
            for cells in body:
                row = dict.fromkeys(COLUMNS, "") | dict(zip(titles, cells, strict=True))
                rows[row["Case"]] = row | {"Set-up": set_ups[row["Set-up"]]}
    return rows


def table(rows, columns):
    """A Markdown table, without the columns that are empty in every row."""
    titles = [title for title in columns if any(row[title] for row in rows)]
    grid = [titles, ["---"] * len(titles)]
    grid += [[row[title].replace("|", r"\|") for title in titles] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)


def _cells(line):
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def _speed_cell(case, result):
    times = ratio(result)
    if times is None or case.group == "stand-ins":
        return ""
    cell = f"{times:.2f}× {result['peer']['tool']}"
    if case.goal and times < case.goal:
        cell += f" (goal {case.goal:.2g}×)"
    return cell


def _notes(result):
    peer = result.get("peer", {})
    if "failure" in result:
        yield "tableferry failed."
    if "failure" in peer:
        yield f"{peer['tool']} failed: `{peer['failure'].splitlines()[-1][:160]}`"
    if "difference" in peer:
        yield f"The peer's result is not equal to the source: {peer['difference']}."


def _notes_on_goals(case, result):
    """For the goals that are not about time. As in the Speed cell, a goal is named only if it was missed."""
    ours, peer = result.get("ours", {}), result.get("peer", {})
    if case.upload_goal and "uploaded" in ours and "uploaded" in peer:
        share = ours["uploaded"] / peer["uploaded"]
        missed = f" (goal {case.upload_goal:.0%})" if share > case.upload_goal else ""
        yield f"It uploads {share:.1%} of the bytes of {peer['tool']}{missed}."
    if case.statements_goal and ours.get("statements", 0) > case.statements_goal:
        yield f"It makes {ours['statements']:,.0f} statements (goal {case.statements_goal})."
    for title, (measure, show) in MEASURES.items():
        if measure in case.limits and ours.get(measure, 0) > case.limits[measure]:
            name, unit = title.split(", ")
            yield f"{name} is {show(ours[measure])} {unit} (goal {show(case.limits[measure])} {unit})."


def _estimate_for_more_cores(case, results):
    """Amdahl's law, from a run on one core and the same run on all."""
    one, many = results[case.name], results.get(f"{case.source}-{case.target}", {})
    if "ours" not in one or "ours" not in many or many["cores"] == 1:
        return None
    alone, cores = one["ours"]["wall"], many["cores"]
    serial = min(1, max(0, (cores * many["ours"]["wall"] / alone - 1) / (cores - 1)))
    return (
        f"{serial:.0%} of the one-core time is serial, so 16 cores would take"
        f" {_seconds(alone * (serial + (1 - serial) / 16))} s at best. This is an estimate, not a measurement."
    )
