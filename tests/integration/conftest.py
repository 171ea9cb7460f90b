import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from urllib.request import urlopen

import pytest


@pytest.fixture(scope="module")
def llama_server(shared, tmp_path_factory):
    """Starts a real llama-server on loopback for a SmolLM2 model, and returns its base URL."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH")

    def start(model, options):
        folder = tmp_path_factory.mktemp("llama")
        subprocess.run([sys.executable, shared / "tools/smollm_to_gguf.py", model, folder / "model.gguf"], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = f"--host 127.0.0.1 --port {port} --parallel 1 {options}".split()
        log = stack.enter_context((folder / "server.log").open("w"))
        server = subprocess.Popen(["llama-server", "--model", folder / "model.gguf", *options], stdout=log, stderr=log)
        stack.enter_context(server)
        stack.callback(server.kill)
        for _ in range(240):
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.5)
        return f"http://127.0.0.1:{port}/v1"

    with ExitStack() as stack:
        yield start
