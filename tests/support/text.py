"""English for the real model."""

from itertools import product

SUBJECTS = ["The mayor", "A young engineer", "My neighbour", "The company", "Our teacher", "The old farmer"]
ACTS = ["opened the new bridge", "wrote a long letter", "sold the house", "asked for more money", "found a small dog"]
TIMES = ["yesterday", "after the storm", "on a cold morning in March", "although nobody had expected it"]
SENTENCES = [f"{subject} {act} {time}." for subject, act, time in product(SUBJECTS, ACTS, TIMES)]
DOCUMENT = " ".join(SENTENCES * 20)
"""It takes far longer than any test waits."""
