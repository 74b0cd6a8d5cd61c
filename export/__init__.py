"""Turns a checkpoint into a bundle of ONNX graphs. It needs no torch."""
