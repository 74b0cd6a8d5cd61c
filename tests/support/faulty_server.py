"""`dragoman`, with an engine that fails, dies or hangs on a sentence of a given number of tokens."""

import sys
import time

from dragoman.cli import main
from dragoman.server.engine import cpu, crew, outpost, remote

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
    cpu.CpuRunner.load, crew.STALL_SECONDS, remote.PROGRAM = load, 2, __spec__.name
    (main if sys.argv[1:] else outpost.main)()
