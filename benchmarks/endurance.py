"""A real server under overload, beside a large document, after a flood, and through a soak."""

import asyncio
import itertools
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

import typer

from benchmarks import traffic
from dragoman import DEFAULT_MODEL
from dragoman.files import read_lines
from tests.support.process import Server

SHORT = {"text": "The mayor opened the new bridge on a cold morning in March.", "target": "de"}


async def short_time(send, count=15):
    return median([(await send("/translate", SHORT)).seconds for _ in range(count)])


async def cancel(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def spread(answers):
    times = [1000 * answer.seconds for answer in answers]
    return f"median {median(times):.0f} ms, 99% within {quantiles(times, n=100, method='inclusive')[-1]:.0f} ms"


async def beside_a_document(server, send, lines):
    idle, document = await short_time(send), "\n".join(itertools.islice(lines, 10_000)).encode()[: 2**20]
    body = {"text": document.decode(errors="ignore"), "target": "de"}
    large = asyncio.create_task(send("/translate", body))
    ratios = [await short_time(send, count) / idle for count in (5, 15, 15)]
    print("Beside 1 MB, a short request takes {:.1f} times as long at first, then {:.1f} and {:.1f}".format(*ratios))
    await cancel(large)
    await asyncio.sleep(1)
    started = time.perf_counter()
    body = {"text": f"{SHORT['text']}\n{body['text'][:20_000]}", "target": "de", "stream": True}
    with server.client.stream("POST", "/translate", json=body) as response:
        next(response.iter_lines())
        print(f"A 20 kB stream's first sentence takes {(time.perf_counter() - started) / idle:.1f} times as long")


async def after_a_flood(server, send, lines):
    await asyncio.sleep(1)
    idle = await short_time(send)
    bodies = ({"text": list(itertools.islice(lines, 20)), "target": "de"} for _ in range(300))
    flood = [asyncio.create_task(send("/translate", body)) for body in bodies]
    await asyncio.sleep(2)
    await cancel(*flood)
    await asyncio.sleep(1)
    jobs, ratio = server.metric("queue_jobs"), await short_time(send) / idle
    print(f"One second after 300 clients left: {jobs:.0f} jobs, and a short request takes {ratio:.2f} times as long")


async def overload(server, send, lines, seconds=15):
    """Requests of 20 sentences, at ten times the rate that can be served."""

    def bodies(count):
        return [{"text": list(itertools.islice(lines, 20)), "target": "de", "beam_size": 1} for _ in range(count)]

    def served():
        return server.metric("target_tokens_total"), time.perf_counter()

    def rate_since(earlier):
        now = served()
        return (now[0] - earlier[0]) / (now[1] - earlier[1])

    start = served()
    await asyncio.gather(*(send("/translate", body) for body in bodies(30)))
    peak, rate = rate_since(start), 10 * 30 / (time.perf_counter() - start[1])
    answers, tasks = [], []

    async def record(*request):
        tasks.append(asyncio.current_task())
        answers.append(await send(*request))

    load = asyncio.create_task(traffic.poisson(record, "/translate", bodies(10_000), rate, (200, 503)))
    while not any(answer.status == 503 for answer in answers):
        await asyncio.sleep(0.5)
    start, memory, probes = served(), server.resident_megabytes, []
    while time.perf_counter() < start[1] + seconds:
        probes += [await send("/health"), await send("/metrics")]
        await asyncio.sleep(0.2)
    print(f"Overload: goodput {rate_since(start) / peak:.0%} of the peak; /health and /metrics {spread(probes)}")
    print(f"  503: {spread(a for a in answers if a.status == 503)}; {memory:.0f} to {server.resident_megabytes:.0f} MB")
    await cancel(load, *tasks)


async def soak(server, send, lines, minutes):
    draw, statuses, memory, end = random.Random(0), Counter(), [], time.monotonic() + 60 * minutes

    async def client():
        while time.monotonic() < end:
            texts = list(itertools.islice(lines, draw.choice([1, 1, 1, 4, 30])))
            path, options = draw.choice(
                [
                    ("/translate", {"beam_size": draw.choice([1, 4, 8])}),
                    ("/translate", {"text": [f"<b>Note</b> {text}" for text in texts], "format": "html"}),
                    ("/translate", {"stream": True, "source": "auto", "glossary": {"year": "Jahr"}}),
                    ("/score", {"translation": texts}),
                ]
            )
            with suppress(TimeoutError):
                async with asyncio.timeout(draw.choice([0.05, 1, 60, 60])):
                    body = {"text": texts, "target": draw.choice(["de", "fr"])} | options
                    statuses[(await send(path, body, range(600))).status] += 1

    clients = asyncio.gather(*(client() for _ in range(12)))
    while time.monotonic() < end:
        await asyncio.sleep(1)
        memory.append(server.resident_megabytes)
    await clients
    await asyncio.sleep(1)
    size = len(memory) // 5
    print(f"Soak: {dict(statuses)}, {server.metric('requests_total', status='499'):.0f} left early")
    print("  MB in each fifth:", *(round(median(memory[n * size : (n + 1) * size])) for n in range(5)))
    print(f"  Left behind: {server.metric('queue_jobs'):.0f} jobs, {server.metric('queue_tokens'):.0f} tokens")


def main(text: Path, model: str = DEFAULT_MODEL, only: str = "document,flood,overload,soak", minutes: float = 20):
    lines = itertools.cycle(read_lines(text))
    trials = {"document": beside_a_document, "flood": after_a_flood, "overload": overload}
    trials["soak"] = lambda *arguments: soak(*arguments, minutes)

    async def run(server, trial):
        async with traffic.connect(server.url) as send:
            await trial(server, send, lines)

    for name in only.split(","):
        with Server(model) as server:
            asyncio.run(run(server, trials[name]))


if __name__ == "__main__":
    typer.run(main)
