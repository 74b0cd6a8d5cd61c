"""Training from scratch and fine-tuning. Only this package and `network.py` need PyTorch."""
