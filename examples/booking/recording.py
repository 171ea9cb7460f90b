"""Serves a model's recorded answers as an OpenAI-compatible API, on this machine alone."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


def id_of(request: dict[str, Any]) -> str:
    """An answer is found by a digest of all that the model was shown."""
    shown = "\n".join(f"[{message['role']}]\n{message['content']}" for message in request["messages"])
    if form := request.get("response_format", {}).get("json_schema"):
        shown += f"\n[answer with JSON in this schema]\n{json.dumps(form['schema'])}"
    return hashlib.sha256(shown.encode()).hexdigest()[:12]


def reply_to(request: dict[str, Any], answers: dict[str, str]) -> tuple[int, dict[str, Any]]:
    if request.get("logprobs"):
        return 400, {"error": {"message": "Unsupported parameter: 'logprobs' is not supported with this model."}}
    answer = answers.get(id_of(request))
    if answer is None:
        return 422, {"error": {"message": "The recording has no answer to this. A live --base-url would have one."}}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": answer}}
    return 200, {"choices": [choice]}


@contextmanager
def replayed(path: Path) -> Iterator[str]:
    """Yields the server's URL. The file has a JSON line for each answer, with its `id`."""
    answers = {row["id"]: row["answer"] for row in map(json.loads, path.read_text(encoding="utf-8").splitlines())}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, reply = reply_to(request, answers) if self.path == "/v1/chat/completions" else (404, {})
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
