import subprocess
import sys
from pathlib import Path

from tests.support.process import Server


def test_schemathesis_finds_no_500_and_no_reply_outside_the_description(tiny_bundle, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with Server(tiny_bundle) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        options = ["--checks", checks, "--seed", "1", "--max-examples", "60"]
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
