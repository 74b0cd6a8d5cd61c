"""Continuous batching over token ids.

Engine.run -> Crew -> WorkQueue -> Worker (Scheduler picks a lane) -> Batch (Search + Runner) -> Ledger -> future
"""
