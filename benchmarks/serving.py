"""`bertsmith serve` under wrk's load, beside FastAPI around transformers' pipeline.

The model is models:/NAME, a classifier with two versions. Each request has one text.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import httpx
import psutil
from measuring import BERTSMITH, measure
from public_data import read_intents

from bertsmith import Predictor
from bertsmith.registry import resolve_model
from bertsmith.training.distributed.rendezvous import free_ports

# A handler that is not async runs in a thread pool, so the peer can use every core too.
PEER = """
import sys, fastapi, transformers, uvicorn
app, pipeline = fastapi.FastAPI(), transformers.pipeline("text-classification", sys.argv[1])
@app.post("/predict")
def predict(body: dict):
    return {"predictions": pipeline(body["instances"])}
@app.post("/predict-async")
async def predict_on_the_loop(body: dict):
    return predict(body)
uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
"""
WRK = """
local requests, turn = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() turn = turn % #requests + 1 return requests[turn] end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@contextmanager
def server(*command: str) -> Iterator[tuple[str, psutil.Popen]]:
    port = free_ports(1)[0]
    url = f"http://127.0.0.1:{port}"
    with psutil.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(url)
                    break
                time.sleep(0.2)
            yield url, process
        finally:
            process.terminate()


def load(url: str, texts: list[str], clients: int, seconds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        (script := Path(scratch, "load.lua")).write_text(WRK)
        bodies = "".join(json.dumps({"instances": [text]}) + "\n" for text in texts)
        (file := Path(scratch, "bodies")).write_text(bodies)
        flags = ["-t1", f"-c{clients}", f"-d{seconds}s", "--timeout=60s", "-s", script]
        output = subprocess.check_output(["wrk", *flags, url, "--", file], text=True)
    count, duration, p50, p99, errors = map(float, output.splitlines()[-1].split())
    if errors:
        sys.exit(output)
    return {"requests": count, "rate": 1e6 * count / duration, "p50": p50 / 1e3, "p99": p99 / 1e3}


def offline(predictor: Predictor, texts: list[str], singles: int) -> dict[str, float]:
    began, alone = time.perf_counter(), []
    predictor.predict(texts)
    rate = len(texts) / (time.perf_counter() - began)
    for text in texts[:singles]:
        began = time.perf_counter()
        predictor.predict([text])
        alone.append(1000 * (time.perf_counter() - began))
    return {"rate": rate, "p50": statistics.median(alone), "p99": sorted(alone)[-singles // 100]}


def speed(model: str, texts: list[str], turns: int, seconds: int) -> None:
    predictor, results = Predictor(model), dict[str, list[dict[str, float]]]()
    predictor.predict(texts[:200])
    with (
        server(BERTSMITH, "serve", model) as (ours, _),
        server(sys.executable, "-c", PEER, resolve_model(model).location) as (peer, _),
    ):
        urls = {"bertsmith": f"{ours}/predict", "pipeline": f"{peer}/predict"}
        urls["pipeline, async"] = f"{peer}/predict-async"
        for url in urls.values():
            load(url, texts, 1, 2)
        for _ in range(turns):
            results.setdefault("Predictor", []).append(offline(predictor, texts, 500))
            for name, url in urls.items():
                for clients in (1, 8, 64):
                    run = load(url, texts, clients, seconds)
                    results.setdefault(f"{name}, {clients} clients", []).append(run)
                    httpx.post(url, json={"instances": ["a"]}, timeout=60)  # waits for its queue
    for name, runs in results.items():
        rates = sorted(run["rate"] for run in runs)
        p50, p99 = (statistics.median(run[key] for run in runs) for key in ("p50", "p99"))
        rate = f"{statistics.median(rates):.0f} rows/s ({rates[0]:.0f} to {rates[-1]:.0f})"
        print(f"{name}: {rate}, p50 {p50:.1f} ms, p99 {p99:.1f} ms", flush=True)


def memory(model: str, texts: list[str], requests: int) -> None:
    with server(BERTSMITH, "serve", model) as (url, process):
        done = 0.0
        while done < requests:
            done += load(f"{url}/predict", texts, 64, 20)["requests"]
            httpx.get(f"{url}/metrics")
            print(f"{done:,.0f} requests: {process.memory_info().rss / 1e6:.0f} MB", flush=True)


async def swap_under_load(model: str, texts: list[str], swaps: int) -> None:
    """wrk cannot tell which request an answer is for, so these clients are aiohttp's."""
    name, answers, delays = model.removeprefix("models:/"), list[tuple[int, Any]](), []

    async def client(index: int) -> None:
        while len(delays) < swaps:
            index = (index + 64) % len(texts)
            async with session.post(f"{url}/predict", json={"instances": [texts[index]]}) as reply:
                answers.append((index, await reply.json()))

    async def promote() -> None:
        other = "1" if resolve_model(model).version.number == 2 else "2"
        for number in range(swaps):
            action = ["rollback", name] if number % 2 else ["promote", name, other]
            before, command = resolve_model(model).name, [BERTSMITH, "models", *action]
            running = asyncio.create_task(asyncio.to_thread(measure, command, {}))
            while (now := resolve_model(model)).name == before:
                await asyncio.sleep(0.05)
            began = time.perf_counter()
            while not answers or answers[-1][1]["model"]["version"] != now.version.number:
                await asyncio.sleep(0.01)
            delay = time.perf_counter() - began
            await running
            delays.append(delay)

    with server(BERTSMITH, "serve", model) as (url, process):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await asyncio.gather(promote(), *map(client, range(64)))
        megabytes = process.memory_info().rss / 1e6
    expected = {number: Predictor(f"{model}/{number}").predict(texts) for number in (1, 2)}
    pairs = [(x["predictions"][0], expected[x["model"]["version"]][i]) for i, x in answers]
    differing = sum(a["label"] != b["label"] for a, b in zip(*expected.values(), strict=True))
    print(
        f"{swaps} swaps took {min(delays):.1f} to {max(delays):.1f} s. Of {len(pairs):,} answers, "
        f"{sum(a['label'] != b['label'] for a, b in pairs)} have another label than offline, and "
        f"scores differ by up to {max(abs(a['score'] - b['score']) for a, b in pairs):.1e}. "
        f"The versions differ on {differing} labels. The server ends with {megabytes:.0f} MB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("texts", type=Path, help="a CSV file with a text and a label in each row")
    parser.add_argument("--parts", nargs="+", default=["speed", "memory", "swaps"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=8)
    options = parser.parse_args()
    texts = [row["text"] for row in read_intents(options.texts)]
    texts.sort(key=lambda text: zlib.crc32(text.encode()))  # so that any part is like the whole
    if "speed" in options.parts:
        speed(options.model, texts, options.turns, options.seconds)
    if "memory" in options.parts:
        memory(options.model, texts, 100_000)
    if "swaps" in options.parts:
        asyncio.run(swap_under_load(options.model, texts, 20))


if __name__ == "__main__":
    main()
