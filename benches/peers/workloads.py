"""What is measured, and of whom."""

import os
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

HERE = Path(__file__).resolve().parent
# `run` says where it has built them.
BIN = Path(os.environ["PEERS_BIN"])
GREENROOM = Path(os.environ["GREENROOM_PEER"])

# One line of a results file: what one process reported, or an `error`.
Record = dict[str, Any]


class Workload(NamedTuple):
    experts: int
    delay_ms: int
    concurrency: int
    min_runs: int
    max_runs: int
    cpu_budget_s: float = 2  # a slow peer gets as many runs as fit in this, but at least min_runs
    stream: bool = False
    turns: int = 1  # with more, a run is a conversation on a thread that is kept


class Peer(NamedTuple):
    command: list[str | Path]
    workloads: tuple[str, ...]
    durable: bool = False  # it is given a new file as its `--store`
    collector: Literal["live", "dead"] | None = None  # where it exports its traces
    repeats: bool = True  # False for a peer so slow that the machine's noise is small beside the gap


WORKLOADS = {
    "w1": Workload(3, 0, 1, 50, 5000),
    "w1-stream": Workload(3, 0, 1, 50, 3000, stream=True),
    "w2-1000": Workload(1000, 100, 1, 1, 9),
    "w3": Workload(3, 200, 1000, 1000, 10000, cpu_budget_s=20),
    "w4-turns": Workload(3, 0, 1, 3, 20, turns=50),
    "w5-latency": Workload(3, 20, 1, 50, 50),
}
COMMON = ("w1", "w2-1000", "w3")
ALL = (*COMMON, "w1-stream", "w4-turns")
TRACING = ("w1", "w5-latency")
PEERS = {
    "floor": Peer([BIN / "floor"], ALL),
    "greenroom": Peer([GREENROOM], (*ALL, "w5-latency")),
    "greenroom-sqlite": Peer([GREENROOM], ALL, durable=True),
    "traced-live": Peer([GREENROOM, "--trace", "true"], TRACING, collector="live"),
    "traced-dead": Peer([GREENROOM, "--trace", "true"], TRACING, collector="dead"),
    "rig": Peer([BIN / "rig"], ALL),
    "autoagents": Peer([BIN / "autoagents"], COMMON),
    "langchain-sqlite": Peer(
        [sys.executable, HERE / "python" / "langchain_peer.py"], COMMON, durable=True, repeats=False
    ),
} | {
    name: Peer([sys.executable, HERE / "python" / f"{name.replace('-', '_')}_peer.py"], COMMON, repeats=False)
    for name in ("langchain", "openai-agents", "pydantic-ai", "ag2")
}
# The database's own CPU time is not counted, so the workloads that measure CPU would flatter this peer.
if address := os.environ.get("PEERS_POSTGRES"):
    PEERS["greenroom-postgres"] = Peer([GREENROOM, "--store", address], ("w2-1000", "w3"))
# Another build of the example `bench_peer`, to measure a change against.
if baseline := os.environ.get("PEERS_BASELINE"):
    PEERS["baseline"] = Peer([baseline], ALL)
    PEERS["baseline-sqlite"] = Peer([baseline], ALL, durable=True)
