"""Admission, the ledger, the queue and the scheduler, which touch no tensor."""

import asyncio
import gc
import weakref
from collections import Counter

import pytest

from dragoman.errors import EngineError, OverloadedError
from dragoman.server.concurrency import for_each
from dragoman.server.engine.admission import Admission
from dragoman.server.engine.jobs import Lane, Observer, Ticket, Translate
from dragoman.server.engine.ledger import Ledger
from dragoman.server.engine.queue import QUIET_ROWS, WorkQueue
from dragoman.server.engine.scheduler import URGENT_WEIGHT, Scheduler

LANE = Lane("model", Translate, urgent=False)


def open_queue():
    return WorkQueue(Ledger(1, Observer()))


def put(queue, caller, *numbers):
    for number in numbers:
        queue.put(caller, LANE, Ticket(number, Translate([0], (0,), 5)))


def take(queue, rows):
    return [number for number, _ in queue.take(LANE, rows, tokens=100)]


def test_callers_take_turns_and_dropped_jobs_are_skipped():
    queue = open_queue()
    put(queue, 0, 1, 2, 3, 4)
    put(queue, 1, 10)
    queue.drop(3)
    assert (take(queue, 2), take(queue, 9)) == ([1, 10], [2, 4])


def test_a_few_rows_are_left_to_the_first_worker():
    async def run():
        queue, idle = open_queue(), Lane("another", Translate, urgent=False)
        put(queue, 0, *range(QUIET_ROWS))
        assert queue.lanes([], is_first=True) == {LANE}
        assert queue.lanes([idle], is_first=False) == {idle}
        second_worker = asyncio.create_task(asyncio.to_thread(queue.lanes, [], is_first=False))
        await asyncio.sleep(0.05)
        assert not second_worker.done()
        put(queue, 0, 99)
        assert await second_worker == {LANE}
        queue.drop(99)
        assert queue.is_quiet
        queue.close()
        assert not queue.lanes([], is_first=True)

    asyncio.run(run())


def test_the_largest_request_leaves_room_and_the_excess_is_refused():
    admission = Admission(100)
    with admission.admit(10**6), admission.admit(10), pytest.raises(OverloadedError), admission.admit(10):
        pass
    assert admission.tokens == 0


def test_a_job_goes_to_the_crew_with_the_fewest_rows():
    async def run():
        ledger = Ledger(3, Observer())
        entries = [ledger.enter(rows) for rows in (4, 1, 2, 1, 1)]
        assert [entry.crew for entry in entries] == [0, 1, 2, 1, 1]
        ledger.finish([(entries[0].number, "done")])
        assert (await entries[0].future, ledger.enter(1).crew) == ("done", 0)

    asyncio.run(run())


def test_a_failure_ends_every_job_and_refuses_later_ones():
    async def run():
        ledger = Ledger(1, Observer())
        entry = ledger.enter(1)
        ledger.fail()
        with pytest.raises(EngineError):
            await entry.future
        with pytest.raises(EngineError):
            ledger.enter(1)

    asyncio.run(run())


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
