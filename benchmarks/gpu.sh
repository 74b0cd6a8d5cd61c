#!/usr/bin/env bash
# The GPU tests and the benchmark, with no network, on a base-size model with random weights.
# Any arguments go to the benchmark. It needs the `cuda`, `dev` and `bench` extras.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1
python -c 'from dragoman.server.engine import cards; print(*cards.find(), sep="\n")'
python -m pytest -s tests/test_gpu.py
python -m benchmarks.speed --model random --device cuda "$@"
