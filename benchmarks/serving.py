"""Times `mkge serve` on loopback: one client's latency, many clients' throughput, and the server's memory.

    python benchmarks/serving.py --workdir=runs/wn18rr

The questions are the graph's own triples in a seeded order, with the head left out of every other one. The clients
write prepared requests to plain sockets, so that they take little of the cores from the server.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import numpy as np
import psutil

import mkge_jax

STAGES, WARM_UP, ALONE = 10, 200, 500


def requests(workdir: str, count: int, side: str) -> list[bytes]:
    model, prepared = mkge_jax.load(workdir), []
    for number, (head, relation, tail) in enumerate(np.random.default_rng(0).permutation(model.known)[:count]):
        asks_for_head = number % 2 if side == "both" else side == "head"
        end = {"tail": model.entities[tail]} if asks_for_head else {"head": model.entities[head]}
        body = json.dumps({"relation": model.relations[relation], **end}).encode()
        prepared.append(
            b"POST /api/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
        )
    return prepared


async def client(port: int, waiting: Iterator[bytes], deadline: float) -> list[float]:
    """Sends one request after another on one connection, and returns the seconds that each took."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for request in waiting:
        started = time.perf_counter()
        writer.write(request)
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        seconds.append(time.perf_counter() - started)
        if not headers.startswith(b"http/1.1 200"):
            raise SystemExit(f"The server refused a question: {body!r}")
        if time.perf_counter() > deadline:
            break
    writer.close()
    return seconds


async def measure(port: int, server: psutil.Process, questions: Iterator[bytes], flags: argparse.Namespace) -> None:
    async def send(count: int, clients: int, allowed: float) -> list[float]:
        waiting, deadline = itertools.islice(questions, count), time.perf_counter() + allowed
        async with asyncio.timeout(allowed + 60):
            lists = await asyncio.gather(*(client(port, waiting, deadline) for _ in range(clients)))
        return [seconds for own in lists for seconds in own]

    def latencies(seconds: list[float]) -> str:
        return (
            f"median {1000 * statistics.median(seconds):.1f} ms, 99% within {1000 * np.quantile(seconds, 0.99):.1f} ms"
        )

    await send(min(WARM_UP, flags.requests), flags.clients, flags.seconds / STAGES)
    alone = await send(min(ALONE, flags.requests), 1, flags.seconds / STAGES)
    print(f"1 client, {len(alone):,} requests: {latencies(alone)}", flush=True)

    memory, together, started = [server.memory_info().rss], [], time.perf_counter()
    for _ in range(STAGES):
        together += await send(max(flags.requests // STAGES, 1), flags.clients, flags.seconds / STAGES)
        memory.append(server.memory_info().rss)
    rate = len(together) / (time.perf_counter() - started)
    print(f"{flags.clients} clients, {len(together):,} requests: {rate:.0f} questions a second, {latencies(together)}")
    print("Resident MiB, before and after each tenth of those:", *(f"{size / 2**20:.0f}" for size in memory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--requests", type=int, default=10_000, help="sent by the clients together")
    parser.add_argument("--side", choices=["head", "tail", "both"], default="both", help="the end that is asked for")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=200, help="after about this long, fewer requests are sent")
    flags = parser.parse_args()
    questions = itertools.cycle(requests(flags.workdir, WARM_UP + ALONE + flags.requests, flags.side))
    command = [sys.executable, "-m", "mkge_jax.main", "serve", f"--workdir={flags.workdir}", "--port=0"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (announcement := server.stdout.readline()):
                raise SystemExit("The server did not start.")
            print(f"{announcement}It was ready after {time.perf_counter() - started:.1f} s.", flush=True)
            port = urlsplit(announcement.split()[-1]).port
            if flags.requests:
                asyncio.run(measure(port, psutil.Process(server.pid), questions, flags))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
