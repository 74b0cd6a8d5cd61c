"""Text that a bare model mangles, through a real server with default settings. The expectations are model-labelled."""

import json
import re
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("hard_text.jsonl").read_text("utf-8").splitlines()]
LAYOUT = re.compile(r"\A\s+|\s*\n\s*|\s+\Z")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_case(server, case):
    options = {name: case[name] for name in ("target", "format", "glossary", "beam_size") if name in case}
    text, output = case["text"], server.translate(case["text"], **options)["text"]
    assert [output.count(kept) for kept in case.get("keep", ())] == [text.count(kept) for kept in case.get("keep", ())]
    assert [pattern for pattern in case.get("match", ()) if not re.search(pattern, output)] == [], output
    assert [pattern for pattern in (*case.get("absent", ()), "⁇", "<unk>") if re.search(pattern, output)] == [], output
    assert output == text or not case.get("same")
    assert "format" in case or LAYOUT.findall(output) == LAYOUT.findall(text)
