"""A run in each released format, which every later version must open. The files never change."""

import gzip
import json
from pathlib import Path


def test_a_run_in_format_1_opens_whole(command, save, tmp_path):
    save("run.sqlite", gzip.decompress(Path(__file__).with_name("format-1.sqlite.gz").read_bytes()))
    versions = json.loads(command("history", tmp_path, "--json").out)
    assert [[each["check"] for each in version["criteria"]] for version in versions] == [
        ["regex"],
        ["regex", "no_repetition"],
    ]
    rescored = command("rescore", tmp_path, "--rubric", save("rubric.json", json.dumps(versions[0]["criteria"])))
    assert [line["reward"] for line in rescored.lines] == [1, 0, 0, 0] * 24
    assert command("report", tmp_path, "-o", tmp_path / "run.html").status == 0
