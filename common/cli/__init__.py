"""The `dragoman` command. Each subcommand imports what is heavy only when it runs."""

import errno
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from dragoman import logs
from dragoman.cli import evaluate, export, prepare, score, serve, train, translate
from dragoman.errors import DragomanError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    serve.serve,
    translate.translate,
    score.score,
    evaluate.evaluate,
    export.export,
    prepare.prepare,
    train.train,
):
    app.command()(command)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(version("dragoman"))
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A fast machine-translation server that loses nothing of your text."""
    logs.set_up("info", as_json=False)


def main() -> None:
    try:
        app()
    except DragomanError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | os.PathLike) else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = " Free some space, or write elsewhere (--out, --cache-dir)." if is_full else ""
        sys.exit(f"error: {error.strerror or error}{place}.{cure}")
