"""The HTTP API: thin routes over `Translator`, inside a gate that every request passes."""
