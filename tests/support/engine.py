"""Drives a backend as a worker does, on the calling thread."""

from dragoman.bundle import Bundle
from dragoman.export.exporter import export
from dragoman.server.engine.batch import DecodeBatch, run_pairs
from dragoman.server.engine.cpu import CpuBackend
from dragoman.server.engine.cuda import CudaBackend
from dragoman.server.engine.jobs import Ticket


def open_backend(checkpoint, folder, device, precision, card=None, rows=16):
    """With no card, the graphs for CUDA run on the CPU."""
    export(checkpoint, "test", folder, device, precision, threads=1)
    bundle = Bundle.open(folder)
    return CudaBackend(bundle, card, rows) if device == "cuda" else CpuBackend(bundle, 1, lambda: True)


def decode(backend, jobs, runner=None):
    """Each job's hypotheses. Jobs join as rows come free."""
    batch = DecodeBatch(backend, runner or backend.runner(), lambda rows: None)
    waiting, results = [Ticket(*numbered) for numbered in enumerate(jobs)], {}
    while waiting or batch.tickets:
        joining, rows, tokens = [], batch.free_rows, backend.group_tokens
        while waiting and waiting[-1].job.rows <= rows and tokens > 0:
            joining.append(ticket := waiting.pop())
            rows, tokens = rows - ticket.job.rows, tokens - ticket.job.tokens
        results.update(batch.join(joining) if joining else batch.step([]))
    return [results[number] for number in range(len(jobs))]


def score(backend, pairs):
    return [result for _, result in run_pairs(backend, [Ticket(*numbered) for numbered in enumerate(pairs)])]
