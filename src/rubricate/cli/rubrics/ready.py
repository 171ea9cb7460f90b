"""`rubricate rubrics`."""

from typing import Annotated

from typer import Argument

from rubricate.core import SettingsError, quoted
from rubricate.inputs.rubrics.loading import ready_rubrics


def rubrics(name: Annotated[str | None, Argument(metavar="[NAME]", help="The one to print.")] = None) -> None:
    """List the ready rubrics for agents, or print one to edit. --rubric takes their names."""
    texts = {ready_name: path.read_text(encoding="utf-8") for ready_name, path in ready_rubrics().items()}
    if name is None:
        for ready_name, text in texts.items():
            description = text.partition("\n")[0].removeprefix("# ")
            print(f"{ready_name:<21}{description}")
    elif name in texts:
        print(texts[name], end="")
    else:
        raise SettingsError(f"there is no ready rubric {quoted(name)}; expected one of {', '.join(texts)}")
