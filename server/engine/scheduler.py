"""Shares a worker's time among its lanes."""

from collections import defaultdict
from collections.abc import Collection

from dragoman.server.engine.jobs import Lane

URGENT_WEIGHT = 5
"""An urgent lane gets this many times the time of another."""
MAX_CREDIT = 0.03
"""Weighted seconds that a lane saves up while it is idle: enough for a short request to run straight through."""


class Scheduler:
    """Serves the lane that has had the least weighted time, so none starves."""

    def __init__(self) -> None:
        self._spent: defaultdict[Lane, float] = defaultdict(float)

    def choose(self, lanes: Collection[Lane]) -> Lane:
        floor = max(self._spent[lane] for lane in lanes) - MAX_CREDIT
        for lane in lanes:
            self._spent[lane] = max(self._spent[lane], floor)
        return min(lanes, key=lambda lane: (self._spent[lane], not lane.urgent))

    def charge(self, lane: Lane, seconds: float) -> None:
        self._spent[lane] += seconds / (URGENT_WEIGHT if lane.urgent else 1)
