"""An OpenAI-compatible server that answers at once, in a process of its own."""

import asyncio
import json
import multiprocessing
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_Script = Callable[[bytes], bytes]
_TOP = [
    {"token": t, "logprob": -0.2 - 2 * n, "bytes": list(t.encode())}
    for n, t in enumerate(["Yes", "No", *"abcdefghijklmnopqr"])
]
_PEER_VERDICT = json.dumps({"criterion_status": "MET", "explanation": "It does."})


@contextmanager
def instant_server(
    log: Path | None = None, script: _Script | None = None, has_batch_route: bool = False
) -> Iterator[str]:
    """Yields the base URL. Each request's body is added to `log` as a line. `script` makes the HTTP response to it."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=_run, args=(listener, log, script, has_batch_route), daemon=True
        )
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()


def response(content: str, logprobs: dict[str, Any] | None, count: int = 1) -> bytes:
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}
    completion = {"id": "0", "object": "chat.completion", "created": 0, "model": "instant", "usage": usage}
    return _http(completion | {"choices": [choice | {"index": at, "logprobs": logprobs} for at in range(count)]})


def _http(answer: object, status: str = "200 OK") -> bytes:
    body = json.dumps(answer, separators=(",", ":"))
    return f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


@cache
def _tokens(count: int) -> bytes:
    return response("Yes", {"content": [_TOP[0] | {"top_logprobs": _TOP}]}, count)


def _run(listener: socket.socket, log: Path | None, script: _Script | None, has_batch_route: bool) -> None:
    written = response(_PEER_VERDICT, None)

    def reply(path: bytes, body: bytes) -> bytes:
        if has_batch_route and path == b"/v1/models":
            return _http({"data": [{"id": "instant", "owned_by": "vllm"}]})
        if has_batch_route and path == b"/v1/chat/completions/batch":
            return _tokens(body.count(b'{"role":'))
        if not path.endswith(b"/chat/completions"):
            return _http({}, "404 Not Found")
        if log:
            with log.open("ab") as file:
                file.write(body + b"\n")
        return script(body) if script else _tokens(1) if b"top_logprobs" in body else written

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(sum(map(int, re.findall(rb"(?i)content-length: (\d+)", head))))
                writer.write(reply(head.split()[1], body))

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(serve())
