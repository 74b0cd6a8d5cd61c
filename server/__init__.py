"""Runs bundles: the text pipeline, the batching engine, the Translator and the HTTP API."""
