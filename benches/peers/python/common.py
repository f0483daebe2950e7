"""The command line, timing and answer check shared by the Python peers.

Import this first: it switches off tracing uploads before any framework loads.
"""

import argparse
import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from pathlib import Path

from openai import DefaultAioHttpClient

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
)

MODEL = "mock-model"
API_KEY = "unused"
TASK = "Review the proposal."
COORDINATOR_PROMPT = "Ask every expert, then sum up their replies."
EXPERT_PROMPT = "You are an expert. Answer the question."
TOOL_DESCRIPTION = "Ask this expert a question."

# The transport that the OpenAI SDK advises for high concurrency. Every peer is faster on it than on its default.
Http = DefaultAioHttpClient
# Does one run, and gives its answer.
Run = Callable[[], Awaitable[object]]
# Takes the base URL, the one connection pool and the names of the experts' tools.
Build = Callable[[str, Http, list[str]], Run]
# Also takes the file in which the runs are saved, which stays open within the context.
BuildDurable = Callable[[str, Http, list[str], str], AbstractAsyncContextManager[Run]]


def main(peer: str, package: str, build: Build, build_durable: BuildDurable | None = None) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--url", required=True, help="base URL, including /v1")
    parser.add_argument("--experts", type=int, default=3)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--concurrency", type=int, default=1)
    if build_durable:
        parser.add_argument("--store", help="a file in which to save every step")
    args = parser.parse_args()

    async def build_and_measure() -> dict[str, float | None]:
        names = [f"ask_expert_{i}" for i in range(args.experts)]
        async with Http() as http:
            if build_durable and args.store:
                async with build_durable(args.url, http, names, args.store) as run:
                    return await _measure(args, run)
            return await _measure(args, build(args.url, http, names))

    print(json.dumps({"peer": peer, "version": version(package), **asyncio.run(build_and_measure())}))


async def _measure(args: argparse.Namespace, run: Run) -> dict[str, float | None]:
    expected = f"Saw {args.experts} tool results, {args.experts} from experts."

    async def batch(runs: int) -> list[float]:
        pending, millis = iter(range(runs)), []

        async def worker() -> None:
            for _ in pending:
                start = time.perf_counter()
                answer = await run()
                millis.append((time.perf_counter() - start) * 1e3)
                if answer != expected:
                    raise RuntimeError(f"wrong answer: {answer!r}")

        await asyncio.gather(*(worker() for _ in range(min(args.concurrency, runs))))
        return millis

    await batch(1)
    wall, cpu = time.perf_counter(), time.process_time()
    millis = await batch(args.runs)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu

    millis.sort()
    p50, p99 = (millis[len(millis) * p // 100] if millis else None for p in (50, 99))
    # VmHWM, because ru_maxrss carries the parent's size over exec.
    rss_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return {
        "runs": len(millis),
        "wall_s": wall,
        "cpu_s": cpu,
        "p50_ms": p50,
        "p99_ms": p99,
        "peak_rss_mb": rss_kb / 1024,
    }
