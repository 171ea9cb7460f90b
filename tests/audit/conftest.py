import json

import pytest


@pytest.fixture
def audit(command, server, save):
    """Audits rows or a file against `server`. The outcome has the JSON as its `result`."""

    def run(rows, *flags):
        file = save("rows.jsonl", rows) if isinstance(rows, list) else rows
        done = command("audit", file, "--judge", "scripted", "--base-url", server.url, "--no-guard", *flags)
        done.result = json.loads(done.out) if "--json" in flags and done.out else None
        return done

    return run
