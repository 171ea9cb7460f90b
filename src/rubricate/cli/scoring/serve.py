"""`rubricate serve`."""

import math
from contextlib import closing
from typing import Annotated, Any

from typer import Option

from rubricate.cli import options
from rubricate.cli.options import EVOLUTION, JUDGE, RANKING, RUBRIC, WRITER, option, with_families
from rubricate.core import SettingsError, require_extra
from rubricate.evolution.settings import Evolution
from rubricate.inputs.text import MIB
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.remote import service_token
from rubricate.scoring.settings import Settings


@with_families(RUBRIC | EVOLUTION | RANKING | WRITER | JUDGE | options.SAVINGS)
def serve(
    run: options.RecordingRun = None,
    evolve: Annotated[bool, Option("--evolve", help="Repair the rubric as training goes. Needs --run.")] = False,
    host: Annotated[str, option("Service", "ADDRESS", "Any but loopback needs RUBRICATE_SERVICE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, option("Service", "N", "0 takes any free one.", min=0, max=65535)] = 8400,
    group_timeout: Annotated[float, option("Service", "SECONDS", "How long a sample waits for siblings.")] = 600,
    max_pending: Annotated[int, option("Service", "N", "Rollouts held at once. More get 429.", min=1)] = 8192,
    max_body: Annotated[int, option("Service", "MIB", "A larger request gets 413.", min=1)] = 1024,
    **given: Any,
) -> None:
    """Give rewards over HTTP, to any number of workers, until SIGTERM.

    Exit status: 0 stopped; 2 bad settings.
    """
    evolution = options.evolution_in(given, synchronous=False)
    token = service_token()
    if evolve and run is None:
        raise SettingsError("--evolve needs --run, a folder in which to keep its memory and the rubric's versions")
    # A run counts its steps with or without evolution, so --groups-per-step is allowed alone.
    if not evolve and evolution != Evolution(groups_per_step=evolution.groups_per_step):
        raise SettingsError("the options of evolution need --evolve")
    if not 0 < group_timeout < math.inf:
        raise SettingsError(f"--group-timeout is {group_timeout:g}: expected a number of seconds above 0")
    require_extra("serve", "rubricate serve", "fastapi", "uvicorn", "prometheus_client")
    from rubricate.service.server import listen, serve_until_stopped
    from rubricate.service.service import Service

    settings = options.settings_from_options(given, run=run, evolve=evolution if evolve else False)
    # A restart of the service is no restart of training, so the pipeline does not look for a resumption.
    with listen(host, port, token) as listener, closing(Pipeline(settings)) as pipeline:
        _open_judges(pipeline, settings)
        if pipeline.recorder:
            pipeline.recorder.open()
        service = Service(pipeline, group_timeout, max_pending)
        serve_until_stopped(service, listener, host, max_body * MIB, token)


def _open_judges(pipeline: Pipeline, settings: Settings) -> None:
    """Opens every judge that the settings call for, so that one that cannot be opened fails before any request."""
    names = {criterion.judge for criterion in settings.rubric.criteria if not criterion.check} | settings.judges.keys()
    if settings.mode != "criteria":
        # The main judge has no name.
        names.add(None)
    for name in names:
        pipeline.grader.judge(name)
