"""`dragoman`, with an engine that fails, dies or hangs on a sentence of a given number of tokens."""

import time

from dragoman.cli import main
from dragoman.server.engine import cpu, engine

FAILS, DIES, HANGS, BREAKS_THE_DEVICE = 41, 42, 43, 44
real_load = cpu.CpuRunner.load


def load(runner, sources, first_row):
    lengths = [len(source) for source in sources]
    if FAILS in lengths:
        raise RuntimeError("The text was: secret")
    if DIES in lengths:
        raise SystemExit
    if BREAKS_THE_DEVICE in lengths:
        cpu.CpuBackend.session = None
    if HANGS in lengths:
        time.sleep(600)
    real_load(runner, sources, first_row)


if __name__ == "__main__":
    cpu.CpuRunner.load, engine.STALL_SECONDS = load, 2
    main()
