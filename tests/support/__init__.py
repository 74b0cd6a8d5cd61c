"""Real parts for the tests and the benchmarks: server processes and small models."""
