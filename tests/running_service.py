"""`rubricate serve` in a process of its own, on loopback."""

import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import httpx2


class RunningService:
    def __init__(self, *flags, port=0, token=""):
        command = [sys.executable, "-m", "rubricate", "serve", "--port", *map(str, (port, *flags))]
        environment = os.environ | {"RUBRICATE_SERVICE_TOKEN": token}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        self.log = []
        for line in self.process.stderr:
            self.log.append(line)
            if found := re.search(r"Serving on (\S+:(\d+))", line):
                break
        else:
            raise RuntimeError(f"the service did not start: {self.log}")
        threading.Thread(target=self.log.extend, args=(self.process.stderr,), daemon=True).start()
        self.url, self.port = found[1], int(found[2])
        self.http = httpx2.Client(base_url=self.url, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.http.close()

    def score(self, **row):
        return self.http.post("/v1/score", json={"prompt": "q", **row})

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)", self.http.get("/metrics").text, re.MULTILINE)[1])

    def wait_for(self, name, value):
        deadline = time.monotonic() + 30
        while self.metric(name) != value:
            assert time.monotonic() < deadline, f"{name} never became {value}"
            time.sleep(0.02)


def rewards_in(reply):
    assert reply.status_code == 200, reply.text
    return [score["reward"] for score in reply.json()["scores"]]


def stored(folder, columns, rest=""):
    """Of the rollouts that a run holds."""
    with closing(sqlite3.connect(folder / "run.sqlite")) as db:
        sql = f"SELECT {columns} FROM rollouts JOIN groups ON group_id = groups.id WHERE live {rest}"
        return db.execute(sql).fetchall()
