"""The commands, and the Python class under them."""

import json
import subprocess

import pytest

from dragoman import Translator
from dragoman.errors import InvalidInputError, UnavailableError
from dragoman.server.text.glossary_file import read_glossary
from tests.support import models
from tests.support.process import DRAGOMAN, dragoman


def test_translate_goes_line_for_line_with_a_glossary(server, tmp_path):
    (tmp_path / "terms.csv").write_bytes(b"\xef\xbb\xbfEN;fr;DE\r\nhouse;;Heim\r\nsmall;petit;\r\n")
    text = b"\xef\xbb\xbfThe house is small.\r\n\r\n  Open the valve.\n42"
    done = dragoman("translate", "--target", "de", "--glossary", tmp_path / "terms.csv", stdin=text)
    assert (done.stdout.decode(), done.stderr) == ("Das Heim ist klein.\n\n  Öffnen Sie das Ventil.\n42\n", "")


def test_a_page_is_one_document(server):
    page = b'<html lang="en">\r\n<p>The house\nis small.</p></html>'
    done = dragoman("translate", "--target", "de", "--format", "html", stdin=page)
    assert done.stdout == b'<html dir="ltr" lang="de">\r\n<p>Das Haus ist klein.</p></html>'


def test_a_pipe_is_answered_as_it_goes(tiny_bundle):
    command = [*DRAGOMAN, "translate", "--model", tiny_bundle, "--jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for text in ("1", "2"):
            process.stdin.write(f"{text}\n".encode())
            assert json.loads(process.stdout.readline())["text"] == text
    assert process.returncode == 0


def test_resume_goes_on_after_the_last_whole_line(tiny_bundle, tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text("\n".join(models.made_up_sentences(600, words=(1, 4))))
    command = ("translate", source, "--model", tiny_bundle, "--format", "raw", "--beam-size", 1, "--output", output)
    dragoman(*command)
    lines = output.read_bytes().splitlines(keepends=True)
    output.write_bytes(b"".join([b"kept\n", *lines[1:300], b"half a li"]))
    dragoman(*command, "--resume")
    assert (len(lines), output.read_bytes()) == (600, b"".join([b"kept\n", *lines[1:]]))


def test_score_and_evaluate(server, tmp_path):
    text, right = tmp_path / "text.en", tmp_path / "text.de"
    text.write_text("The house is small.\nThe garden is large.\n")
    right.write_text("Das Haus ist klein.\nDer Garten ist groß.\n\n", "utf-8")
    assert [-0.5 < float(line) < 0 for line in dragoman("score", text, right, "-t", "de").stdout.split()] == [True] * 2
    assert dragoman("evaluate", text, right, "-t", "de").stdout.startswith(b"BLEU 100.00 nrefs:1|")
    right.write_text("Eins.\n")
    assert "has 2 lines" in dragoman("score", text, right, "-t", "de").stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "hint"),
    [
        (["missing.txt"], b"", "No such file"),
        (["--target", "ja"], b"a", "en to de"),
        ([], "Größe".encode("latin-1"), "UTF-8"),
        (["--format", "raw"], b"7\n" + b"7" * 99, "line 2"),
    ],
)
def test_an_error_is_one_line(tiny_bundle, arguments, stdin, hint):
    done = dragoman("translate", "--model", tiny_bundle, *arguments, stdin=stdin)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert hint in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "content",
    [
        "cat\tKatze\nred wine\tRotwein",
        '\ufeffSource,Target\r\n\r\n"cat","Katze"\r\n red wine , Rotwein \r\n,\r\n',
        "Our terms;;\nde;fr;en\nKatze;chat;cat\n;chien;dog\nRotwein;;red wine\n",
        "English|German\ncat|Katze\nred wine|Rotwein\n",
    ],
)
def test_glossary_files_as_people_save_them(tmp_path, content):
    (tmp_path / "terms").write_bytes(content.encode())
    assert read_glossary(tmp_path / "terms", "en", "de") == [("cat", "Katze"), ("red wine", "Rotwein")]


def test_python_gives_what_http_gives(translator, server):
    body = {"text": ["The house is small. Open it."], "target": "de", "alignment": True}
    whole = translator.translate(**body)
    assert whole == server.post("/translate", **body).json()
    *pieces, _ = translator.stream(**body)
    assert "".join(piece["text"] for piece in pieces) == whole["translations"][0]["text"]
    with pytest.raises(InvalidInputError, match="no such field"):
        translator.translate("Hello.", "de", beam=2)


def test_a_closed_translator_says_so(tiny_bundle):
    with Translator(tiny_bundle) as translator:
        pass
    with pytest.raises(UnavailableError):
        translator.translate("Hello.")
