"""`rubricate score --ray` on a real local cluster."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.running_service import stored
from tests.scripted import Failure, by_quality

pytestmark = pytest.mark.integration

TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}


@pytest.fixture(scope="module")
def cluster():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A short path, because Ray keeps Unix sockets in it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, a head node asks the clouds' metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        flags = f"--head --block --node-ip-address 127.0.0.1 --port {port} --num-cpus 2 --temp-dir {home}"
        flags += " --include-dashboard false --disable-usage-stats --object-store-memory 200000000"
        command = [Path(sys.executable).with_name("ray"), "start", *flags.split()]
        environment = os.environ | TOKEN | {"HOME": home, "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                yield psutil.Process(head.pid), f"127.0.0.1:{port}"
            finally:
                for process in [*psutil.Process(head.pid).children(recursive=True), head]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def score(file, server, *flags):
    command = [sys.executable, "-m", "rubricate", "score", file.name, "--mode", "rank", "--retries", "0", *flags]
    # With no guard there is one request for each group, so they can be counted.
    command += ["--judge", "scripted", "--base-url", server.url, "--no-guard"]
    environment = os.environ | TOKEN | {"RUBRICATE_API_KEY": "the-drivers-key"}
    return subprocess.run(command, cwd=file.parent, env=environment, capture_output=True, text=True, timeout=600)


def test_rewards_equal_the_local_runs_though_a_worker_is_killed_midway(cluster, server, save):
    head, address = cluster
    # The rows of each group are far apart.
    rows = [{"prompt": f"q{n % 100}", "response": f"quality 0.{n * 37 % 997:03}"} for n in range(400)]
    file = save("rows.jsonl", [*rows, {"prompt": "refused", "response": "quality 0.5"}])
    server.script = script = lambda request: Failure(503) if "refused" in request.text else by_quality(request)
    local = score(file, server, "--run", "local")
    server.requests.clear()
    killed, once = [], threading.Lock()

    def killing(request):
        if len(server.requests) >= 50 and once.acquire(blocking=False):
            for process in head.children(recursive=True):
                if any(each.laddr.port == request.port for each in process.net_connections()):
                    process.send_signal(signal.SIGKILL)
                    killed.append(process.pid)
        return script(request)

    server.script = killing
    on_ray = score(file, server, "--ray", address, "--run", "on_ray")
    assert (on_ray.returncode, on_ray.stdout) == (3, local.stdout), on_ray.stderr
    # Only the dead worker's groups are judged again, and it may have had about half of the 101 under way.
    assert len(killed) == 1 and 101 < len(server.requests) < 160
    assert {request.authorization for request in server.requests} == {"Bearer the-drivers-key"}
    assert "400 scored, 1 unscored, in 101 groups" in on_ray.stderr
    columns = "group_id, response, reward, error"
    assert stored(file.parent / "on_ray", columns) == stored(file.parent / "local", columns) != []


def test_a_refused_key_and_too_many_workers_exit_2(cluster, server, save):
    file = save("rows.jsonl", [{"prompt": "q", "responses": ["a", "b"]}])
    server.script = lambda _: Failure(401)
    for workers, said in (("1", "refuses the key"), ("3", "too few for 3 workers")):
        result = score(file, server, "--ray", cluster[1], "--ray-workers", workers)
        assert result.returncode == 2 and said in result.stderr
