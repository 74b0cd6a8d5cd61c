"""Continuous batching over token ids.

Engine.run -> WorkQueue -> Worker (Scheduler picks a lane) -> Batch (Search + Runner) -> WorkQueue -> future
"""
