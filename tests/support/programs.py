import shutil

import pytest


def program(*names):
    """The path of a program that a test drives. Without it, the test is skipped."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")
