"""Runs each workload for each peer against the mock, and writes the records, their table and its chart."""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import report
from workloads import BIN, PEERS, WORKLOADS, Peer, Record, Workload


@contextmanager
def mock(delay_ms: int) -> Iterator[str]:
    with subprocess.Popen([BIN / "mock", "--delay-ms", str(delay_ms)], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


@contextmanager
def dead_address() -> Iterator[str]:
    """A port that is taken, and refuses every connection."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


def run_once(peer: Peer, workload: Workload, runs: int, options: argparse.Namespace) -> Record:
    """One process against a fresh mock. Its store lies beside the results, since /tmp may not be a disk."""
    with mock(workload.delay_ms) as url, dead_address() as dead, tempfile.TemporaryDirectory(dir=options.out) as folder:
        flags = f"--url {url}/v1 --experts {workload.experts} --runs {runs} --concurrency {workload.concurrency}"
        command = [*peer.command, *flags.split()]
        command += ["--stream", "true"] if workload.stream else []
        command += ["--turns", str(workload.turns)] if workload.turns > 1 else []
        command += ["--store", Path(folder) / "store.db"] if peer.durable else []
        env = {**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": url if peer.collector == "live" else dead}
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=options.timeout, check=False
            )
        except subprocess.TimeoutExpired:
            return {"error": "timed out"}
        with urllib.request.urlopen(f"{url}/stats") as response:
            seen = json.load(response)
    if done.returncode:
        return {"error": "failed", "stderr": done.stderr[-500:]}
    calls = (runs + 1) * workload.turns * (workload.experts + 2)
    streamed = calls if workload.stream else 0
    if seen != {"requests": calls, "streamed": streamed, "rejected": 0, "traced": peer.collector == "live"}:
        return {"error": "wrong calls", **seen}
    return dict(json.loads(done.stdout.splitlines()[-1]))


def runs_that_fit(workload: Workload, probe: Record, most: int) -> int:
    cpu_per_call = probe["cpu_s"] / (probe["runs"] * (WORKLOADS["w1"].experts + 2))
    fit = int(workload.cpu_budget_s / (cpu_per_call * workload.turns * (workload.experts + 2)))
    return min(most, max(workload.min_runs, min(workload.max_runs, fit - fit % workload.concurrency)))


def measure(options: argparse.Namespace) -> Iterator[Record]:
    """Peers take turns, so that a spell of noise on the machine falls on all of them."""
    probes = {name: run_once(PEERS[name], WORKLOADS["w1"], 20, options) for name in options.peers}
    for key in options.workloads:
        workload = WORKLOADS[key]
        names = [name for name in options.peers if key in PEERS[name].workloads]
        for _ in range(options.repeat):
            for name in list(names):
                record = probes[name]
                if "error" not in record:
                    record = run_once(PEERS[name], workload, runs_that_fit(workload, record, options.runs), options)
                if "error" in record or not PEERS[name].repeats:
                    names.remove(name)
                yield {**record, "peer": name, "workload": key}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="default: all")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    parser.add_argument("--repeat", type=int, default=7, help="processes for each cell, which shows their median")
    parser.add_argument("--runs", type=int, default=sys.maxsize, help="at most this many in a process")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a process")
    options = parser.parse_args()
    if min(options.repeat, options.runs) < 1:
        parser.error("--repeat and --runs must be at least 1")
    options.peers = list(dict.fromkeys(["floor", *options.peers]))
    options.out.mkdir(parents=True, exist_ok=True)

    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # w3 opens thousands of sockets

    records = []
    with (options.out / "records.jsonl").open("w") as saved:
        for record in measure(options):
            print(json.dumps(record), file=saved, flush=True)
            print(
                record["workload"], record["peer"], record.get("error", ""), record.get("stderr", ""), file=sys.stderr
            )
            records.append(record)
    untraced = [record for record in records if not PEERS[record["peer"]].collector]
    print(report.table(untraced))
    report.draw(untraced, options.out / "chart.png")
    if len(untraced) < len(records):
        print("", report.tracing_table(records), sep="\n")
    # Being too slow is a result.
    sys.exit(any(record.get("error") in ("failed", "wrong calls") for record in records))


if __name__ == "__main__":
    main()
