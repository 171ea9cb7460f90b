"""`rubricate rubrics`."""

from typing import Annotated

from typer import Argument

from rubricate.core import SettingsError, quoted
from rubricate.inputs.rubrics.loading import ready_rubrics


def rubrics(name: Annotated[str | None, Argument(metavar="[NAME]", help="The one to print.")] = None) -> None:
    """List the ready rubrics for agents, or print one to edit. --rubric takes their names."""
    texts = {own: path.read_text(encoding="utf-8") for own, path in ready_rubrics().items()}
    if name is None:
        for own, text in texts.items():
            about = text.partition("\n")[0].removeprefix("# ")
            print(f"{own:<21}{about}")
    elif name in texts:
        print(texts[name], end="")
    else:
        raise SettingsError(f"there is no ready rubric {quoted(name)}; expected one of {', '.join(texts)}")
