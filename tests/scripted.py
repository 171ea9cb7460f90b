"""An OpenAI-compatible server on loopback whose answers a test dictates."""

import json
import math
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


DROP = object()


class Request(dict):
    @property
    def text(self):
        return self["messages"][-1]["content"]

    @property
    def response(self):
        return self.text.split('"""')[-2].strip()

    @property
    def ask(self):
        return self.text.split('"""')[-1]

    @property
    def in_writing(self):
        return "JSON" in self.ask


def completion(content, *, tokens=None, finish="stop", usage=(100, 1), **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    if tokens is not None:
        choice["logprobs"] = {
            "content": [
                {"token": text, "top_logprobs": [{"token": t, "logprob": logprob} for t, logprob in top.items()]}
                for text, top in tokens
            ]
        }
    return {"choices": [choice], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}


def one_token(probabilities, **options):
    likeliest = max(probabilities, key=probabilities.get)
    top = {token: math.log(p) for token, p in probabilities.items() if p}
    return completion(likeliest, tokens=[(likeliest, top)], finish="length", **options)


def yes(p, **options):
    return one_token({"Yes": p, "No": 1 - p}, **options)


def written(verdict, reason="Because."):
    return completion(json.dumps({"reason": reason, "verdict" if isinstance(verdict, str) else "score": verdict}))


def without_logprobs(*replies):
    """A script for a server with no logprobs. The last of `replies` repeats."""
    waiting = list(replies)

    def script(request):
        if not request.in_writing:
            return completion("Yes", finish="length")
        reply = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return completion(reply) if isinstance(reply, str) else reply

    return script


def by_keyword(request, **options):
    """Judges "mentions X" and "never mentions X" without fail, and takes no reply for a fake."""
    if "genuine" in request.ask:
        return written("yes") if request.in_writing else yes(0.9, **options)
    never, word = re.search(r"(never )?mentions (\w+)", request.ask).groups()
    is_met = (word in request.response) != bool(never)
    return written("yes" if is_met else "no") if request.in_writing else yes(0.9 if is_met else 0.1, **options)


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 128
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = by_keyword
        self.requests = []
        # Any other route, by path. Each is given the body of a request, and `visits` lists the paths asked for.
        self.routes = {}
        self.visits = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def written_requests(self):
        return [request for request in self.requests if request.in_writing]

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in these tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(self._on_other_route(None))

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        request.headers, request.path = self.headers, self.path
        request.authorization, request.port = self.headers["Authorization"], self.client_address[1]
        if not self.path.partition("?")[0].endswith(("/chat/completions", "/embeddings", "/v1/batch")):
            return self._send(self._on_other_route(request))
        self.server.requests.append(request)
        return self._send(self.server.script(request))

    def _on_other_route(self, request):
        self.server.visits.append(self.path)
        return self.server.routes.get(self.path, lambda _: Failure(404))(request)

    def _send(self, reply):
        status, headers = 200, {}
        if reply is DROP:
            self.close_connection = True
            return
        if isinstance(reply, Failure):
            status, headers, reply = reply.status, reply.headers, {"error": {"message": reply.message, **reply.details}}
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def shown_replies(request):
    """The texts of a rank-mode request, by their number or letter."""
    return dict(re.findall(r'^Reply (\w+):\n"""\n(.*?)\n"""', request.text, re.DOTALL | re.MULTILINE))


def listed(scores, **options):
    """The answer to a listwise call, from pairs of an id and a score."""
    entries = [{"id": number, "explanation": f"Worth {score}.", "score": score} for number, score in scores]
    return completion(json.dumps({"scores": entries}), **options)


def quality_of(text):
    """The last "quality 0.7" in a text."""
    return float(re.findall(r"quality (\d\.\d+)", text)[-1])


def by_quality(request, quality=quality_of):
    """Judges every kind of request by `quality`, without fail."""
    replies = shown_replies(request)
    if "A" in replies:
        return one_token({"A": (p := 0.5 + (quality(replies["A"]) - quality(replies["B"])) / 2), "B": 1 - p})
    if replies:
        return listed((number, quality(text)) for number, text in replies.items())
    if "None, Some" in request.ask:
        return one_token({"All": quality(request.response), "None": 1 - quality(request.response)})
    if "what was asked" in request.ask:
        return yes(quality(request.response))
    return by_keyword(request)


def with_context(tokens, script, bytes_per_token=4):
    """Refuses as vLLM does when the prompt and the room to write exceed the context."""

    def limited(request):
        if len(request.text.encode()) / bytes_per_token + request["max_tokens"] > tokens:
            return Failure(400, f"This model's maximum context length is {tokens} tokens.")
        return script(request)

    return limited
