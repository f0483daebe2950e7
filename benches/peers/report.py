"""The medians of a set of records, as ratios to the floor: a table and a chart."""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.figure import Figure
from workloads import Record


class Column(NamedTuple):
    workload: str
    title: str
    unit: str
    metric: Callable[[Record], float]
    better: str = "lower"


COLUMNS = [
    Column("w1", "CPU per 3-expert run", " µs", lambda record: record["cpu_s"] / record["runs"] * 1e6),
    Column("w1-stream", "the same, streamed", " µs", lambda record: record["cpu_s"] / record["runs"] * 1e6),
    Column("w2-1000", "time for 1,000 experts", " ms", lambda record: record["p50_ms"]),
    Column("w3", "runs a second, 1,000 at once", "", lambda record: record["runs"] / record["wall_s"], "higher"),
    Column("w3", "memory, 1,000 at once", " MB", lambda record: record["peak_rss_mb"]),
    Column("w4-turns", "CPU for 50 turns", " ms", lambda record: record["cpu_s"] / record["runs"] * 1e3),
]
LATENCY = Column("w5-latency", "time of a run, with 20 ms for a call", " ms", lambda record: record["p50_ms"])


def value(records: list[Record], peer: str, column: Column) -> float | str:
    """The median, or why there is none."""
    own = [record for record in records if (record["peer"], record["workload"]) == (peer, column.workload)]
    errors = [str(record["error"]) for record in own if "error" in record]
    return errors[0] if errors else median(map(column.metric, own)) if own else "not run"


def ratio(records: list[Record], peer: str, column: Column, base: str = "floor") -> float | str:
    own, unit = value(records, peer, column), value(records, base, column)
    return own if isinstance(own, str) else f"no {base}" if isinstance(unit, str) else own / unit


def label(ratio: float | str) -> str:
    if isinstance(ratio, str):
        return ratio
    return f"{ratio:.{0 if ratio >= 10 else 2 if ratio >= 0.1 else 3}f}×"


def contents(records: list[Record]) -> tuple[list[str], list[Column]]:
    workloads = {record["workload"] for record in records}
    peers = list(dict.fromkeys(record["peer"] for record in records))
    peers.sort(key=lambda peer: (peer != "floor", not peer.startswith("greenroom")))
    return peers, [column for column in COLUMNS if column.workload in workloads]


def table(records: list[Record]) -> str:
    return ratios_to("floor", records, *contents(records))


def tracing_table(records: list[Record]) -> str:
    return ratios_to("greenroom", records, ["greenroom", "traced-live", "traced-dead"], [COLUMNS[0], LATENCY])


def ratios_to(base: str, records: list[Record], peers: list[str], columns: list[Column]) -> str:
    def cell(peer: str, column: Column) -> str:
        own = value(records, peer, column)
        if peer == base and not isinstance(own, str):
            return f"{own:,.0f}{column.unit}"
        return label(ratio(records, peer, column, base))

    versions = {record["peer"]: record["version"] for record in records if "version" in record}
    rows = [["", *(column.title for column in columns)], ["---"] * (len(columns) + 1)]
    rows += [[f"{peer} ({versions.get(peer, '?')})", *(cell(peer, column) for column in columns)] for peer in peers]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(records: list[Record], path: Path) -> None:
    """Dots, since the length of a bar means nothing on a logarithmic scale."""
    peers, columns = contents(records)
    figure = Figure(figsize=(1.6 + 2.2 * len(columns), 1.3 + 0.33 * len(peers)), dpi=110, layout="constrained")
    for axes, column in zip(figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], columns, strict=True):
        ratios = [ratio(records, peer, column) for peer in peers]
        for row, (peer, own) in enumerate(zip(peers, ratios, strict=True)):
            colour = "#1a7f37" if peer.startswith("greenroom") else "#57606a"
            at = 1 if isinstance(own, str) else own
            if not isinstance(own, str):
                axes.plot([1, own], [row, row], color=colour, marker="o", markevery=[1])
            axes.annotate(label(own), (max(at, 1), row), (7, 0), textcoords="offset points", va="center", color=colour)
        known = [own for own in ratios if not isinstance(own, str)] + [1]
        low, high = min(known) / 1.15, max(known) * 1.15
        axes.set(xscale="log", xlim=(low, high * (high / low) ** 0.45), xticks=[], frame_on=False)
        axes.set_title(f"{column.title}\n({column.better} is better)", fontsize=10)
        axes.minorticks_off()
        axes.axvline(1, color="#d0d7de", zorder=0)
        axes.set_yticks(range(len(peers)), peers)
        axes.set_ylim(len(peers) - 0.5, -0.5)
        axes.tick_params(length=0)
    figure.supxlabel("ratios to the floor, which makes the same calls with bare tokio and reqwest (log scale)", size=10)
    figure.savefig(path, metadata={"Software": None})
