"""The encoder-decoder Transformer: its config, checkpoints, imports from other families, and training."""
