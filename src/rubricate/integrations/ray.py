"""Judges on a Ray cluster, while this process reads the input and keeps the run.

docs/guides/deploy.md describes it.
"""

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from rubricate.core import RubricateError, SettingsError, require_extra
from rubricate.models import background
from rubricate.models.served.transport.keys import keys_in_environment
from rubricate.models.usage import Usage
from rubricate.scoring.pipeline import Pipeline, Workers

_MOST_WORKERS_BY_DEFAULT = 8
_TRIES_AFTER_A_DEATH = 3


@contextmanager
def workers_on(address: str, count: int | None, pipeline: Pipeline) -> Iterator[Workers]:
    """Yields workers for `Pipeline.stream`, each with a judge of its own. No group is split.

    They run on the Ray cluster at `address`. With no `count`, their number follows from the cluster's GPUs or CPUs.
    """
    require_extra("ray", "--ray", "ray")
    # Ray writes its news to standard output, where the results may be going.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    with redirect_stdout(sys.stderr), _connected(address):
        actors = _start_actors(count, pipeline)
        yield Workers(_Pool(actors, pipeline).start, number=len(actors))


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """Joins the Ray cluster for the length of the block, and turns Ray's errors into `SettingsError`."""
    import ray

    if "://" in address:
        raise SettingsError("Ray Client is not supported; run on a node of the cluster, with --ray auto")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise SettingsError(f"cannot join Ray at {address}: {error}") from None
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise SettingsError(f"Ray failed. Is this rubricate installed on every node? {cause}") from None
    finally:
        ray.shutdown()


def _start_actors(count: int | None, pipeline: Pipeline) -> list[Any]:
    """Starts `count` actors. By default there is one for each GPU or, if no judge needs one, a few on CPUs."""
    import ray

    settings = pipeline.settings
    resources = ray.cluster_resources()
    judges = [settings.roles.judge, *(named.model for named in settings.judges.values())]
    needs_no_gpu = all(judge.base_url or judge.device == "cpu" for judge in judges)
    gpus = 0 if needs_no_gpu else int(resources.get("GPU", 0))
    available = gpus or int(resources.get("CPU", 0))
    count = count or gpus or min(available, _MOST_WORKERS_BY_DEFAULT)
    if not 0 < count <= available:
        raise SettingsError(f"the cluster has {available} {'GPUs' if gpus else 'CPUs'}, too few for {count} workers")
    needs: Any = {"num_cpus": 0 if gpus else 1, "num_gpus": 1 if gpus else 0, "max_task_retries": _TRIES_AFTER_A_DEATH}
    actor_class: Any = ray.remote(max_restarts=-1, **needs)(_Actor)
    return [actor_class.remote(pickle.dumps(pipeline), keys_in_environment(), Path.cwd()) for _ in range(count)]


def _adopt_keys(keys: dict[str, str]) -> None:
    """Puts the command's key variables in this process's environment, in place of the node's.

    OpenAI's go as a set, since its URL says whom its key is for.
    """
    if any(name.startswith("OPENAI_") for name in keys):
        for name in keys_in_environment():
            if name.startswith("OPENAI_"):
                del os.environ[name]
    os.environ.update(keys)


class _Pool:
    """Gives each piece of work to the actor that has the least."""

    def __init__(self, actors: list[Any], pipeline: Pipeline) -> None:
        self._under_way = dict.fromkeys(actors, 0)
        self._worker_pipeline = pipeline

    def start(self, items: list[Any], local_start: Any) -> Future[list[Any]]:
        """Starts the work on an actor. `local_start` is not called: it only shows whether to write or to judge."""
        is_writing = local_start.__self__ is self._worker_pipeline.writer
        return background.submit(self._run_on_least_busy(is_writing, pickle.dumps(items)))

    async def _run_on_least_busy(self, is_writing: bool, items: bytes) -> list[Any]:
        """Returns the least busy actor's results for the pickled items, and adds its model usage to this process's.

        With `is_writing` the actor writes rubrics for the items, and otherwise it judges them.
        """
        actor = min(self._under_way, key=self._under_way.__getitem__)
        self._under_way[actor] += 1
        try:
            answer = pickle.loads(await actor.work.remote(is_writing, items))
        finally:
            self._under_way[actor] -= 1
        if isinstance(answer, RubricateError):
            raise answer
        results, judge_usage, writer_usage = answer
        self._worker_pipeline.usage.add(judge_usage)
        if self._worker_pipeline.writer:
            self._worker_pipeline.writer.usage.add(writer_usage)
        return list(results)


class _Actor:
    """A Ray worker that judges and writes rubrics with its own copy of the pipeline. It never opens the run.

    Ray starts it again if it dies, and gives it the work that it had not finished.
    """

    def __init__(self, pipeline: bytes, keys: dict[str, str], folder: Path) -> None:
        # Where this node has the command's folder too, relative paths mean the same.
        with suppress(OSError):
            os.chdir(folder)
        _adopt_keys(keys)
        self._worker_pipeline: Pipeline = pickle.loads(pipeline)

    async def work(self, is_writing: bool, items: bytes) -> bytes:
        """Writes rubrics for the pickled items if `is_writing`, and otherwise judges them.

        It returns a pickle of the results with the judge's and the writer's usage, or of the error.
        """
        stage: Any = self._worker_pipeline.writer if is_writing else self._worker_pipeline.grader
        try:
            results = await asyncio.wrap_future(stage.start(pickle.loads(items)))
        except RubricateError as error:
            return pickle.dumps(error)
        judge_usage, writer_usage = await asyncio.wrap_future(background.submit(self._take_usage()))
        return pickle.dumps((results, judge_usage, writer_usage))

    async def _take_usage(self) -> tuple[Usage, Usage]:
        """Returns the judge's and the writer's usage since the last call.

        This runs on the thread that does the counting, so that no count is lost.
        """
        writer = self._worker_pipeline.writer
        judge_usage = self._worker_pipeline.usage.taken()
        writer_usage = writer.usage.taken() if writer else Usage()
        return judge_usage, writer_usage
