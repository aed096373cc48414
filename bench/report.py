"""Benchmark rows as text, JSON, a Markdown table and plots."""

import dataclasses
import importlib.metadata
import json
import platform
from collections import defaultdict

from bench import harness


def _format_details(timing):
    figures = {"first call": timing.first_call, "peak MB": timing.peak_mb, **timing.quality}
    return ", ".join(f"{name} {value:.6g}" for name, value in figures.items() if value is not None)


def describe(case, row):
    lines = [f"{case}: {row.work}" + (f": {row.ratio:.1f}x" if row.peers else "")]
    for name, timing in {"jts": row.jts, **row.peers}.items():
        lines.append(f"    {name:16}{timing.seconds:.4g} s  ({_format_details(timing)})")
    return "\n".join(lines)


def write_tables(rows, folder):
    import jax

    machine = {
        "devices": [device.device_kind for device in jax.local_devices()],
        "cores": harness.CORES,
        "python": platform.python_version(),
        "jax": importlib.metadata.version("jax"),
        "peers": sorted({name for _, row in rows for name in row.peers}),
    }
    records = [{"case": case, "ratio": row.ratio, **dataclasses.asdict(row)} for case, row in rows]
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"machine": machine, "rows": records}, indent=1, default=float)
    (folder / "results.json").write_text(text)

    lines = [f"- {name}: {value}" for name, value in machine.items()]
    lines += ["", "| Case | Work | Seconds | Details | Fastest peer | Ratio |", "|---" * 6 + "|"]
    for case, row in rows:
        peer = min(row.peers, key=lambda name, row=row: row.peers[name].seconds, default="")
        cells = case, row.work, f"{row.jts.seconds:.4g}", _format_details(row.jts), peer
        lines.append(f"| {' | '.join(cells)} | {f'{row.ratio:.1f}x' if peer else ''} |")
    ranked = sorted((row for _, row in rows if row.peers), key=lambda row: row.ratio)
    if slow := [f"- {row.ratio:.2f}x: {row.work}" for row in ranked if row.ratio < 2]:
        lines += ["", "Under twice the fastest peer's speed, worst first:", "", *slow]
    (folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_plots(rows, folder):
    """One figure a case, with a panel for each number that its rows sweep."""
    if not any(row.sweep for _, row in rows) or not harness.installed("matplotlib"):
        return
    from matplotlib.figure import Figure

    curves = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for case, row in rows:
        label = ", ".join(value for value in row.sweep.values() if isinstance(value, str))
        for axis, value in row.sweep.items():
            if not isinstance(value, str):
                curves[case][axis][label or "jts"].append((value, row.jts.seconds))
    for case, panels in curves.items():
        figure = Figure((4.5 * len(panels), 3.5), layout="constrained")
        figure.suptitle(case)
        for ax, axis in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            for label, points in panels[axis].items():
                ax.loglog(*zip(*sorted(points), strict=True), "o-", label=label)
            ax.set(xlabel=axis, ylabel="seconds, warm")
            ax.legend()
        figure.savefig(folder / f"{case.replace('/', '_')}.png", dpi=100)
