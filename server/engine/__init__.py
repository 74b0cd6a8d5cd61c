"""Continuous batching over token ids.

    Engine.submit -> WorkQueue -> Worker (Scheduler picks a lane) -> Batch (Search + Runner) -> WorkQueue -> future
"""
