"""The headline results as an SVG bar chart."""

from benchmarks.cases import CASES
from benchmarks.environment import BenchmarkError
from benchmarks.results import ratio

NAMES = {"mysql": "MySQL", "sqlite": "SQLite", "postgres": "PostgreSQL", "duckdb": "DuckDB", "parquet": "Parquet"}
WIDTH, LEFT, LONGEST_BAR, TOP, ROW, BAR = 760, 190, 400, 52, 46, 16


def svg(results):
    shown = [(c, results[c.name]) for c in CASES if c.group == "headline" and ratio(results.get(c.name, {}))]
    if not shown:
        raise BenchmarkError("The chart needs headline results. Run `make bench` first.")
    slowest = max(result[role]["wall"] for _, result in shown for role in ("ours", "peer"))
    height = TOP + ROW * len(shown) + 4
    title = f"Seconds to copy {shown[0][1]['ours']['rows']:,.0f} rows of TPC-H lineitem. Shorter is better."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328" role="img">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',  # readable on a dark page too
        f'<text x="16" y="28" font-size="15" font-weight="600">{title}</text>',
    ]
    for n, (case, result) in enumerate(shown):
        top, path = TOP + n * ROW, f"{NAMES[case.source]} → {NAMES[case.target]}"
        parts.append(f'<text x="{LEFT - 12}" y="{top + BAR + 5}" text-anchor="end">{path}</text>')
        bars = [
            (result["ours"], top, "#0b6bcb", f" ({ratio(result):.1f}×)"),
            (result["peer"], top + BAR + 2, "#b6bec7", ""),
        ]
        for side, y, colour, remark in bars:
            length = round(LONGEST_BAR * side["wall"] / slowest)
            parts += [
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR}" rx="2" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{y + 13}">{side["wall"]:.1f} {side["tool"]}{remark}</text>',
            ]
    return "\n".join([*parts, "</svg>", ""])
