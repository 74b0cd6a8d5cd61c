"""The package as a user installs it: outside the checkout, with no torch."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.process import Server, dragoman

ROOT = Path(__file__).parent.parent


def test_the_dockerfiles_commands_install_and_start_a_server(tmp_path):
    context, prefix, dockerfile = tmp_path / "src", tmp_path / "opt", (ROOT / "deploy/Dockerfile").read_text()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    environment = os.environ | {"PIP_CONSTRAINT": "deploy/constraints.txt"}
    for line in re.findall(r"^RUN (.*)", dockerfile.partition("FROM build-cpu")[0], re.MULTILINE):
        line = line.replace("/opt/dragoman", str(prefix)).replace("python -m", f"{sys.executable} -m")
        subprocess.run(line, shell=True, cwd=context, env=environment, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(context)
    installed = {path.name for path in prefix.glob("lib/*/site-packages/*")}
    assert not installed & {"torch", "transformers", "common", "export", "model", "server"}

    with Server("--cache-dir", tmp_path / "cache", command=[prefix / "bin/dragoman"], cwd=tmp_path) as server:
        assert server.translate("The house is small.")["text"] == "Das Haus ist klein."
        assert all(server.client.get(path).is_success for path in ("/", "/static/page.js", "/docs"))
        _, *check = json.loads(re.search(r'CMD (\["python".*)', dockerfile)[1])
        subprocess.run([prefix / "bin/python", *check], env={"DRAGOMAN_PORT": str(server.port)}, check=True)


def test_a_pickled_checkpoint_needs_torch_once(marian, tmp_path):
    import torch
    from safetensors.torch import load_file

    folder = shutil.copytree(marian, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(marian / "model.safetensors"), folder / "pytorch_model.bin")
    (tmp_path / "torch.py").write_text("raise ImportError")
    with_torch = os.environ | {"DRAGOMAN_MODELS": str(folder), "DRAGOMAN_CACHE_DIR": str(tmp_path / "cache")}
    without = with_torch | {"PYTHONPATH": str(tmp_path)}
    assert "pip install torch" in dragoman("prepare", env=without).stderr
    for device in ("cpu", "cuda"):
        assert [dragoman("prepare", "--device", device, env=env).returncode for env in (with_torch, without)] == [0, 0]
