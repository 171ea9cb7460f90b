import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.running_service import RunningService
from tests.scripted import Failure, ScriptedServer, by_keyword


@pytest.fixture(scope="module")
def plain_service():
    """One for all of a module's tests that keep no state. Its judge fails on a response with "refused" in it."""
    with ScriptedServer() as server:
        server.script = lambda request: Failure(503) if "refused" in request.response else by_keyword(request)
        judge = ("--judge", "scripted", "--base-url", server.url, "--retries", 0)
        with RunningService(*judge, "--rubric", "It mentions cats.", "--max-body", 1) as running:
            running.judge = server
            yield running
        server.shutdown()


@pytest.fixture
def meanwhile():
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def release(server):
    """The judge answers only once this is set."""
    event = threading.Event()
    server.script = lambda request: event.wait(60) and by_keyword(request)
    yield event
    event.set()
