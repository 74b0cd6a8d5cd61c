"""The queue and the scheduler, which touch no tensor."""

import asyncio
import gc
import weakref
from collections import Counter

import pytest

from dragoman.errors import EngineError, OverloadedError
from dragoman.server.concurrency import for_each
from dragoman.server.engine.jobs import Lane, Observer, Translate
from dragoman.server.engine.queue import QUIET_ROWS, Caller, WorkQueue
from dragoman.server.engine.scheduler import URGENT_WEIGHT, Scheduler

LANE = Lane("model", Translate, urgent=False)


def submit(queue, caller, *marks):
    return [queue.submit(caller, LANE, Translate([mark], (0,), 5)) for mark in marks]


def take(queue, rows):
    return [job.source[0] for _, job in queue.take(LANE, rows, tokens=100)]


def test_callers_take_turns_and_cancelled_jobs_are_skipped():
    async def fill():
        futures = submit(queue, Caller(0), 1, 2, 3, 4)
        submit(queue, Caller(0), 10)
        futures[2].cancel()

    queue = WorkQueue(100, Observer())
    asyncio.run(fill())
    assert (take(queue, 2), take(queue, 9)) == ([1, 10], [2, 4])


def test_a_few_rows_are_left_to_the_first_worker():
    async def run():
        queue, idle = WorkQueue(100, Observer()), Lane("another", Translate, urgent=False)
        submit(queue, Caller(0), *range(QUIET_ROWS))
        assert queue.lanes([], is_first=True) == {LANE}
        assert queue.lanes([idle], is_first=False) == {idle}
        second_worker = asyncio.create_task(asyncio.to_thread(queue.lanes, [], is_first=False))
        await asyncio.sleep(0.05)
        assert not second_worker.done()
        (one_more,) = submit(queue, Caller(0), 99)
        assert await second_worker == {LANE}
        one_more.cancel()
        await asyncio.sleep(0)
        assert queue.is_quiet

    asyncio.run(run())


def test_the_largest_request_leaves_room_and_the_excess_is_refused():
    queue = WorkQueue(100, Observer())
    with queue.admit(10**6), queue.admit(10), pytest.raises(OverloadedError), queue.admit(10):
        pass
    assert queue.admitted_tokens == 0


def test_closing_fails_every_job():
    async def wait():
        (future,) = submit(queue, Caller(0), 1)
        queue.close(EngineError("stopped"))
        await future

    queue = WorkQueue(100, Observer())
    with pytest.raises(EngineError):
        asyncio.run(wait())
    assert not queue.lanes([], is_first=True)


def test_models_share_time_equally_and_urgent_work_gets_more():
    lanes = {LANE: 0.001, LANE._replace(model="slow"): 0.004, LANE._replace(urgent=True): 0.002}
    scheduler, spent = Scheduler(), Counter()
    for _ in range(5000):
        lane = scheduler.choose(lanes)
        scheduler.charge(lane, lanes[lane])
        spent[lane] += lanes[lane]
    assert [spent[lane] / spent[LANE] for lane in lanes] == pytest.approx([1, 1, URGENT_WEIGHT], rel=0.02)


def test_a_finished_request_is_freed_without_the_garbage_collector():
    class Request:
        async def work(self, _):
            await asyncio.sleep(0)

    async def run():
        request = Request()
        await for_each(range(5), request.work, lambda: 2)
        return weakref.ref(request)

    gc.disable()
    try:
        assert asyncio.run(run())() is None
    finally:
        gc.enable()
