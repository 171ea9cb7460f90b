import json
import logging
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from rubricate import Scorer
from rubricate.cli.app import main
from rubricate.models import retry
from tests.running_service import RunningService
from tests.scripted import ScriptedServer

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    for name in ("RUBRICATE_API_KEY", "OPENAI_API_KEY", "RUBRICATE_SERVICE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(retry, "PAUSES", (0.01,) * 3)
    monkeypatch.setattr(logging.getLogger("rubricate"), "handlers", [])


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def served(server):
    """Makes scorers whose judge is `server`. Scripts answer one question, so the guard's is added only on request."""
    scorers = []

    def make(rubric=("It mentions cats.",), **options):
        scorers.append(Scorer(rubric, **{"judge": "scripted", "base_url": server.url, "guard": False, **options}))
        return scorers[-1]

    yield make
    for scorer in scorers:
        scorer.close()


@pytest.fixture
def service(server):
    """Starts `rubricate serve` with `server` as its judge."""

    def start(*flags, rubric="It mentions cats.", **options):
        judge = ("--judge", "scripted", "--base-url", server.url, "--retries", 0, "--no-guard")
        return stack.enter_context(RunningService(*judge, *(("--rubric", rubric) if rubric else ()), *flags, **options))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or JSON lines to a file."""

    def write(name, content, encoding="utf-8"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rubricate", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        lines = [json.loads(line) for line in out.split("\n") if line.startswith('{"')]
        return SimpleNamespace(status=exit_.value.code, out=out, err=err, lines=lines)

    return run


@pytest.fixture
def score_command(command):
    return partial(command, "score")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def policy(tmp_path_factory):
    from tests.tiny_policy import save_tiny_policy

    return save_tiny_policy(tmp_path_factory.mktemp("policy"))
