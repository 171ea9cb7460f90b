"""Installed as users install it, in a fresh environment outside the checkout."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

PROJECT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_base_install_scores_and_names_a_missing_extra(source, tmp_path, save, server):
    target = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, PROJECT], check=True)
        [target] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "--quiet", target], check=True)
    file = save("rows.jsonl", [{"prompt": "q", "responses": ["cats", "dogs"], "rubric": ["It mentions cats."]}])

    def score(*options):
        command = [tmp_path / "env/bin/rubricate", "score", file, *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    served = score("--judge", "scripted", "--base-url", server.url)
    assert [json.loads(line)["reward"] for line in served.stdout.splitlines()] == pytest.approx([0.9, 0.1])
    in_process = score()
    assert in_process.returncode == 2
    assert "pip install '.[local]'" in in_process.stderr
