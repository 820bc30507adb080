"""Results as text: a line for the terminal, and the tables of docs/performance.md."""

import re

from benchmarks.cases import CASES
from benchmarks.environment import BenchmarkError
from benchmarks.results import ratio

START, END = "<!-- results: written by `python -m benchmarks report` -->", "<!-- end of results -->"
TITLES = {
    "headline": "Headline",
    "paths": "Other paths",
    "stand-ins": "Against stand-ins, where only the client's cost counts",
    "features": "Cursor runs, verify, merge and masks",
    "doors": "Doors",
    "airflow": "Airflow, where wall time is the task's own",
    "shapes": "Other shapes",
    "untuned": "Two shapes that nothing was tuned on",
    "small": "Small tables",
    "distance": "Small tables, 20 ms away",
    "start-up": "Start-up",
    "growth": "Growth",
}


def _seconds(value):
    return f"{value:.2f}" if value < 10 else f"{value:.1f}"


def _megabytes(value):
    return f"{value / 1e6:,.0f}" if value >= 1e7 else f"{value / 1e6:.1f}"


COLUMNS = {
    "Wall, s": ("wall", _seconds),
    "Client CPU, s": ("cpu", _seconds),
    "Server CPU, s": ("server_cpu", _seconds),
    "Peak memory, MB": ("memory", _megabytes),
    "Output, MB": ("size", _megabytes),
    "Temporary files, MB": ("disk", _megabytes),
    "Round trips": ("round_trips", "{:,.0f}".format),
}


def misses_goal(case, result):
    speed = ratio(result)
    return speed is not None and speed < (case.goal or 0)


def line(case, result):
    if "failure" in result:
        return f"{case.name}: FAILED, {result['failure']}"
    cells = ", ".join(f"{title} {cell}" for title, cell in _cells(result).items() if cell)
    notes = "".join(f"\n    {note}" for note in _notes(result))
    return f"{case.name}: {_speed(case, result) or 'no ratio'}\n    {cells}{notes}"


def markdown(results):
    measured = [(case, results[case.name]) for case in CASES if case.name in results]
    settings = {(r["hardware"], r["versions"], r["scale"]) for _, r in measured}
    if len(settings) != 1:
        raise BenchmarkError("A report needs results, all from one machine, scale and set of versions.")
    [(hardware, versions, scale)] = settings
    lines = [f"Measured at scale {scale:g} on {hardware}, with {versions}. A pair of figures is tableferry / peer."]
    for group, title in TITLES.items():
        if members := [(case, result) for case, result in measured if case.group == group]:
            lines += ["", f"### {title}", "", *_table(members)]
    lines += _serial_shares(results)
    rivals = [(case, result) for case, result in measured if _speed(case, result) and case.peer.is_rival]
    slower = [case.name for case, result in rivals if ratio(result) < 1]
    short = [case.name for case, result in measured if misses_goal(case, result) and case.name not in slower]
    lines += ["", "### Where tableferry falls short", ""]
    lines += [f"- Slower than the peer: {', '.join(slower) or 'none of the cases above'}."]
    lines += [f"- Otherwise under its goal: {', '.join(short) or 'none of the cases above'}."]
    return "\n".join(lines)


def write(page, results):
    between = re.compile(f"{re.escape(START)}.*{re.escape(END)}", re.DOTALL)
    text, found = between.subn(lambda _: f"{START}\n\n{markdown(results)}\n\n{END}", page.read_text())
    if not found:
        raise BenchmarkError(f"{page} needs the lines {START} and {END}.")
    page.write_text(text)


def _cells(result):
    sides = [result[role] for role in ("ours", "peer") if role in result]
    return {
        title: " / ".join(show(side[measure]) if measure in side else "–" for side in sides)
        if any(side.get(measure) for side in sides)
        else ""
        for title, (measure, show) in COLUMNS.items()
    }


def _speed(case, result):
    speed = ratio(result)
    if speed is None or case.group == "stand-ins":
        return ""
    goal = f" (goal {case.goal:.2g}×)" if misses_goal(case, result) else ""
    return f"{speed:.2f}× {result['peer']['tool']}{goal}"


def _notes(result):
    peer = result.get("peer", {})
    if "failure" in result:
        yield "tableferry failed."
    if "failure" in peer:
        yield f"{peer['tool']} failed: `{peer['failure'].splitlines()[-1][:160]}`"
    if "difference" in peer:
        yield f"The peer's result is not equal to the source: {peer['difference']}."


def _table(members):
    rows = [
        {
            "Case": case.name,
            "Rows": f"{ours['rows']:,.0f}" if "rows" in (ours := result.get("ours", {})) else "",
            "Runs": str(len(ours.get("walls", ()))),
            "Speed": _speed(case, result),
            **_cells(result),
        }
        for case, result in members
    ]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    grid = [titles, ["---"] * len(titles), *([row[title] for title in titles] for row in rows)]
    notes = [f"- {case.name}: {note}" for case, result in members for note in _notes(result)]
    return [f"| {' | '.join(cells)} |" for cells in grid] + (["", *notes] if notes else [])


def _serial_shares(results):
    """Amdahl's law, from a run on one core and the same run on all."""
    lines = []
    for case in CASES:
        one, many = (results.get(name, {}) for name in (case.name, f"{case.source}-{case.target}"))
        if case.cores == 1 and "ours" in one and "ours" in many and (cores := many["cores"]) > 1:
            alone = one["ours"]["wall"]
            serial = min(1, max(0, (cores * many["ours"]["wall"] / alone - 1) / (cores - 1)))
            lines.append(
                f"- {case.source}-{case.target}: {serial:.0%} of the one-core time is serial, so 16 cores would take"
                f" {_seconds(alone * (serial + (1 - serial) / 16))} s at best. This is an estimate, not a measurement."
            )
    return ["", "### More cores", "", *lines] if lines else []
