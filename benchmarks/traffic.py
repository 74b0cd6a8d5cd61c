"""The client that every benchmark drives a server with."""

import asyncio
import random
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp


class Answer(NamedTuple):
    status: int
    seconds: float
    body: bytes


@asynccontextmanager
async def connect(url):
    """Yields a function that sends a body, or with none a GET, and times the answer."""
    unlimited = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(url, **unlimited) as session:

        async def send(path, body=None, expected=(200,)):
            started = time.perf_counter()
            async with session.request("POST" if body else "GET", path, json=body) as response:
                content = await response.read()
            assert response.status in expected, content
            return Answer(response.status, time.perf_counter() - started, content)

        yield send


def closed_loop(url, path, bodies, clients=1):
    """Each client sends its next body when its last is answered. Returns the seconds in all, and the answers."""

    async def run():
        waiting, answers = iter(bodies), []
        async with connect(url) as send:

            async def client():
                for body in waiting:
                    answers.append(await send(path, body))

            started = time.perf_counter()
            await asyncio.gather(*(client() for _ in range(clients)))
            return time.perf_counter() - started, answers

    return asyncio.run(run())


async def poisson(send, path, bodies, rate, expected=(200,)):
    """Requests arrive at random, whether or not earlier ones are answered. The times are the same in every call."""
    draw, due, tasks = random.Random(0), time.perf_counter(), []
    for body in bodies:
        due += draw.expovariate(rate)
        await asyncio.sleep(due - time.perf_counter())
        tasks.append(asyncio.create_task(send(path, body, expected)))
    return await asyncio.gather(*tasks)


def open_loop(url, path, bodies, rate):
    async def run():
        async with connect(url) as send:
            return await poisson(send, path, bodies, rate)

    return asyncio.run(run())
