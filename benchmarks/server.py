"""Loads `jctr serve` on loopback with the Criteo DeepFM, and checks every answer.

    python benchmarks/server.py [--train train.tsv.gz] [--seconds 60] [--clients 32]

First the clients send requests of 1 to 20 rows by both protocols, a tenth of them malformed, while
the export is replaced midway and the server's memory is watched. Any wrong answer ends the run.
Then it times requests of one row, and of one user's 500 candidates. The clients share one process,
on the server's machine.
"""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import results
import serving

import jctr

CANDIDATES = 500
OF_AN_ITEM = serving.IDS[:6]
INFER = "/v2/models/model/infer"


class Case(NamedTuple):
    path: str
    body: bytes
    rows: list[dict[str, Any]]
    error: str | None = None


class Client:
    """HTTP/1.1 on one connection. A library would take more of the cores than the server does."""

    async def connect(self, port: int) -> "Client":
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def ask(self, path: str, body: bytes = b"") -> tuple[int, bytes]:
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        words = (await self.reader.readuntil(b"\r\n\r\n")).lower().split()
        length = int(words[words.index(b"content-length:") + 1])
        return int(words[1]), await self.reader.readexactly(length)


def predict(rows: list[dict[str, Any]], error: str | None = None) -> Case:
    return Case("/predict", json.dumps({"rows": rows}).encode(), rows, error)


def infer(rows: list[dict[str, Any]], error: str | None = None) -> Case:
    inputs = [
        {"name": name, "shape": [len(rows)], "data": [row[name] for row in rows]}
        | {"datatype": "BYTES" if name in serving.IDS else "FP64"}
        for name in rows[0]
    ]
    return Case(INFER, json.dumps({"inputs": inputs}).encode(), rows, error)


def candidates(rows: list[dict[str, Any]]) -> Case:
    context = {name: value for name, value in rows[0].items() if name not in OF_AN_ITEM}
    items = [{name: row[name] for name in OF_AN_ITEM} for row in rows]
    body = json.dumps({"rows": items, "context": context}).encode()
    return Case("/predict", body, [item | context for item in items])


def mixed(rows: list[dict[str, Any]], number: int, rng: random.Random) -> Case:
    form, some = rng.choice([predict, infer]), rng.sample(rows, rng.randint(1, 20))
    if number % 10:
        return form(some)
    at = rng.randrange(len(some))
    bad = [*some[:at], some[at] | {"I3": "many"}, *some[at + 1 :]]
    lacking = [{name: value for name, value in row.items() if name != "C7"} for row in some]
    cut = form(some, "not JSON")
    kinds = form(bad, f"row {at + 1}, column 'I3'"), form(lacking, "no column 'C7'")
    return rng.choice([*kinds, cut._replace(body=cut.body[:-9])])


def expected(model: Any, cases: list[Case]) -> list[np.ndarray]:
    scores = model.predict([row for case in cases if not case.error for row in case.rows])
    return np.split(scores, np.cumsum([0 if case.error else len(case.rows) for case in cases]))


def source_of(case: Case, status: int, body: bytes, wanted: list[np.ndarray]) -> int | None:
    """Which of the models gave an answer, or None if it is the right refusal."""
    found = json.loads(body)
    if case.error and status == 400 and case.error in found["error"]:
        return None
    if status == 200 and not case.error:
        scores = found["outputs"][0]["data"] if case.path == INFER else found["probability"]
        for number, own in enumerate(wanted):
            if len(scores) == len(own) and np.abs(own - scores).max() < 1e-5:
                return number
    raise SystemExit(f"A wrong answer: {status} {body[:300]!r} for {case.body[:300]!r}")


async def load(
    port: int, cases: list[Case], models: list[Any], clients: int, seconds: float, *beside: Any
) -> tuple[dict[str, float | None], Counter]:
    """Each client sends its next request once it has an answer."""
    wanted = list(zip(*(expected(model, cases) for model in models), strict=True))
    times, sources, end = [], Counter(), time.perf_counter() + seconds

    async def send(rng: random.Random) -> None:
        client, newest = await Client().connect(port), 0
        while (start := time.perf_counter()) < end:
            case = cases[at := rng.randrange(len(cases))]
            answer = await client.ask(case.path, case.body)
            times.append(1000 * (time.perf_counter() - start))
            # Once a client has heard from a model, it must hear from none before that.
            source = source_of(case, *answer, list(wanted[at][newest:]))
            newest += source or 0
            sources["refused" if source is None else f"from model {newest + 1}"] += 1
        client.writer.close()

    await asyncio.gather(*(send(random.Random(seed)) for seed in range(clients)), *beside)
    median, slow = np.percentile(times, [50, 99])
    figures = {"Requests a second": len(times) / seconds, "Median, ms": median}
    return figures | {"99th percentile, ms": slow}, sources


async def soak(port: int, cases: list[Case], models: list[Any], options: Any) -> dict[str, Any]:
    memory = []

    async def watch() -> None:
        client = await Client().connect(port)
        for _ in range(20):
            await asyncio.sleep(options.seconds / 20)
            words = (await client.ask("/metrics"))[1].split(b"\nprocess_resident_memory_bytes")[1]
            memory.append(round(float(words.split()[0]) / 2**20))
        client.writer.close()

    async def replace() -> None:
        await asyncio.sleep(options.seconds / 2)
        (link := models[0].folder.with_name("link")).symlink_to(models[1].folder)
        link.replace(link.with_name("model"))

    beside = watch(), replace()
    figures, sources = await load(port, cases, models, options.clients, options.seconds, *beside)
    print(f"Every answer was right: {dict(sources)}\nThe server's MiB over time: {memory}\n")
    if len(sources) < 3:
        raise SystemExit("The new export wasn't taken up in time. Give more --seconds.")
    return figures


async def measure(port: int, rows: list[Any], models: list[Any], options: Any) -> results.Figures:
    rng = random.Random(0)
    cases = [mixed(rows, number, rng) for number in range(1000)]
    figures = {f"1 to 20 rows, {options.clients} clients": await soak(port, cases, models, options)}
    for name, cases in {
        "1 row": [predict([row]) for row in rows[:1000]],
        f"{CANDIDATES} candidates": [candidates(rng.sample(rows, CANDIDATES)) for _ in range(20)],
    }.items():
        for clients in 1, options.clients:
            found, _ = await load(port, cases, models[1:], clients, options.seconds / 10)
            figures[f"{name}, {clients} client{'s' * (clients > 1)}"] = found
    return figures


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=32)
    options = parser.parse_args()
    table = serving.criteo(options.train) if options.train else serving.generated()
    rows = table[:5000].drop_columns("label").to_pylist()
    with tempfile.TemporaryDirectory() as name:
        models = []
        for steps in 20, 40:
            settings = {"model": "deepfm", "train.steps": steps, "data.holdout": 0}
            run = jctr.fit("criteo", train=table, overrides=settings, verbose=False)
            models.append(jctr.load(run.export(Path(name, str(steps)))))
        (served := Path(name, "model")).symlink_to(models[0].folder)
        command = sys.executable, "-m", "jctr", "serve", served, "--port", "0"
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                listening = next(line for line in server.stderr if "Listening" in line)
                next(line for line in server.stderr if "Ready" in line)
                port = int(listening.rpartition(":")[2])
                figures = asyncio.run(measure(port, rows, models, options))
            finally:
                server.terminate()
                print(server.stderr.read(), file=sys.stderr)
    device = jax.devices()[0].device_kind
    results.report("server", "Requests", figures, record=options.record, device=device)


if __name__ == "__main__":
    main()
