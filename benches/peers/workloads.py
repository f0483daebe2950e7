"""What is measured, and of whom."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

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


class Peer(NamedTuple):
    command: list[str | Path]
    skips: tuple[str, ...] = ("w1-stream",)
    durable: bool = False  # it is given a new file as its `--store`


WORKLOADS = {
    "w1": Workload(3, 0, 1, 50, 5000),
    "w1-stream": Workload(3, 0, 1, 50, 3000, stream=True),
    "w2-1000": Workload(1000, 100, 1, 1, 9),
    "w3": Workload(3, 200, 1000, 1000, 10000, cpu_budget_s=20),
}
PEERS = {
    "floor": Peer([BIN / "floor"], skips=()),
    "greenroom": Peer([GREENROOM], skips=()),
    "greenroom-sqlite": Peer([GREENROOM], skips=(), durable=True),
    "rig": Peer([BIN / "rig"], skips=()),
    "autoagents": Peer([BIN / "autoagents"]),
} | {
    name: Peer([sys.executable, HERE / "python" / f"{name.replace('-', '_')}_peer.py"])
    for name in ("langchain", "openai-agents", "pydantic-ai", "ag2")
}
# The database's own CPU time is not counted, so the workloads that measure CPU would flatter this peer.
if address := os.environ.get("PEERS_POSTGRES"):
    PEERS["greenroom-postgres"] = Peer([GREENROOM, "--store", address], skips=("w1", "w1-stream"))
# Another build of the example `bench_peer`, to measure a change against.
if baseline := os.environ.get("PEERS_BASELINE"):
    PEERS["baseline"] = Peer([baseline], skips=())
    PEERS["baseline-sqlite"] = Peer([baseline], skips=(), durable=True)
