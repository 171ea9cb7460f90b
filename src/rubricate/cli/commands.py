"""Every command, under the job that it is for."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

from rubricate.cli.rubrics.audit import audit
from rubricate.cli.rubrics.learn import learn
from rubricate.cli.rubrics.ready import rubrics
from rubricate.cli.rubrics.write import write
from rubricate.cli.runs.control import approve, set_rubric, status, veto
from rubricate.cli.runs.diagnose import diagnose
from rubricate.cli.runs.history import history, report, rollback
from rubricate.cli.runs.rescore import rescore
from rubricate.cli.scoring.compare import compare
from rubricate.cli.scoring.score import score
from rubricate.cli.scoring.serve import serve
from rubricate.cli.training.distill import distill
from rubricate.cli.training.evolve import evolve
from rubricate.cli.training.train import cotrain, train


class Command(NamedTuple):
    """A command's function, the arguments of its example, and the options that its help shows first."""

    function: Callable[..., None]
    example_arguments: str
    main_options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", "-")

    @property
    def example(self) -> str:
        return f"rubricate {self.name} {self.example_arguments}"

    @property
    def summary(self) -> str:
        """The first sentence of the function's docstring."""
        first_line = inspect.cleandoc(self.function.__doc__ or "").partition("\n")[0]
        return first_line.partition(". ")[0].removesuffix(".") + "."


_JUDGING = ("rubric", "judge", "base_url")

JOBS = {
    "Score rollouts": [
        Command(score, "rollouts.jsonl --rubric rubric.yaml -o rewards.jsonl", (*_JUDGING, "output", "table")),
        Command(serve, "--rubric rubric.yaml --run runs/first --evolve", (*_JUDGING, "run", "evolve", "port")),
        Command(compare, "a.jsonl b.jsonl"),
    ],
    "Make and test a rubric": [
        Command(rubrics, "coding > rubric.yaml"),
        Command(write, "prompts.jsonl --writer Qwen/Qwen3-8B -o with-rubrics.jsonl", ("writer", "base_url", "output")),
        Command(
            learn,
            "examples/support/pairs.jsonl --writer Qwen/Qwen3-8B -o learned.yaml",
            ("writer", *_JUDGING, "output"),
        ),
        Command(audit, "rollouts.jsonl --rubric rubric.yaml -o guarded.yaml", (*_JUDGING, "output")),
    ],
    "Train a model": [
        Command(train, "examples/support/train.yaml"),
        Command(cotrain, "examples/cotrain/cpu.yaml"),
        Command(distill, "runs/first -o student"),
    ],
    "See what a run has learned": [
        Command(diagnose, "examples/trl-log", ("judge", "base_url", "watch", "rubric", "output")),
        Command(report, "runs/first -o first.html"),
        Command(history, "runs/first"),
        Command(rescore, "runs/first --rubric rubric.yaml", (*_JUDGING, "output")),
        Command(evolve, "examples/trl-log --rubric rubric.yaml --run runs/replayed", (*_JUDGING, "run")),
    ],
    "Steer a run": [
        Command(status, "runs/first"),
        Command(approve, "runs/first 12"),
        Command(veto, "runs/first 12"),
        Command(set_rubric, "runs/first rubric.yaml"),
        Command(rollback, "runs/first 1"),
    ],
}
COMMANDS = {command.name: command for commands in JOBS.values() for command in commands}
EXAMPLE = COMMANDS["score"].example
