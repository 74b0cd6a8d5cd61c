"""Takes jobs from event loops, and shares them among the crews."""

from collections.abc import Mapping
from typing import Any, overload

from dragoman.bundle import Bundle
from dragoman.errors import UnavailableError
from dragoman.runtime import Array
from dragoman.server.engine.admission import Admission, Caller
from dragoman.server.engine.crew import Crew, Plan, plan_crews
from dragoman.server.engine.jobs import Align, Hypothesis, Job, Lane, Observer, Pair, Ticket, Translate
from dragoman.server.engine.ledger import Ledger
from dragoman.server.engine.remote import RemoteCrew, most_processes

MIN_WINDOW = 4


class Engine:
    def __init__(
        self,
        bundles: Mapping[str, Bundle],
        threads: int,
        gpu_memory: float | None,
        max_tokens: float,
        observer: Observer,
    ) -> None:
        plans = plan_crews(Plan(bundles, threads, gpu_memory), most_processes(bundles.values()))
        self.admission, self.ledger, self._observer = Admission(max_tokens), Ledger(len(plans), observer), observer
        self._crews: list[Crew | RemoteCrew] = []
        try:
            for plan in plans:
                self._crews.append((Crew if len(plans) == 1 else RemoteCrew)(plan, self.ledger))
            self.appetite = 2 * sum(crew.start() for crew in self._crews)
            """This many jobs under way keep every worker busy."""
        except BaseException:
            self.close()
            raise

    @property
    def worker_pids(self) -> list[int]:
        return [crew.pid for crew in self._crews if isinstance(crew, RemoteCrew)]

    @overload
    async def run(self, caller: Caller, model: str, job: Translate, urgent: bool) -> list[Hypothesis]: ...
    @overload
    async def run(self, caller: Caller, model: str, job: Pair, urgent: bool) -> Array: ...
    async def run(self, caller: Caller, model: str, job: Job, urgent: bool) -> Any:
        """Cancelling it drops the job, whether it is waiting or running."""
        entry = self.ledger.enter(job.rows)
        crew = self._crews[entry.crew]
        try:
            crew.put(caller.number, Lane(model, type(job), urgent), Ticket(entry.number, job))
            result = await entry.future
        except BaseException:
            if self.ledger.strike(entry.number):
                crew.drop(entry.number)
            raise
        if not isinstance(job, Align):
            self._observer.finished(
                model, len(job.source), len(result[0].tokens if isinstance(job, Translate) else result)
            )
        return result

    def window(self) -> int:
        """How many jobs a caller should have under way at a time."""
        return max(self.appetite // max(self.admission.callers, 1), MIN_WINDOW)

    def check(self) -> bool:
        """Whether every worker is alive and moving. If not, all waiting callers get an error."""
        for crew in self._crews:
            crew.check()
        return not self.ledger.closed

    def close(self, patience: float = 5) -> None:
        self.ledger.close(UnavailableError("The translator is shutting down."))
        for crew in self._crews:
            crew.close(patience)
