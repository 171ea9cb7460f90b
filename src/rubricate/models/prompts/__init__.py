"""Every word that a model is told, as the template files in this folder. The judge's are in a folder per edition."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from rubricate.core import SettingsError, no_fork

# A released edition never changes, since a resumed run keeps the one that it began with.
EDITIONS = ("v1", "v2")


@dataclass(frozen=True)
class Templates:
    """The judge's prompts: an edition of the built-in ones, and the user's `own`, each a name and its source."""

    edition: str = EDITIONS[-1]
    own: tuple[tuple[str, str], ...] = ()

    def render(self, name: str, **values: object) -> str:
        """Returns the text with no space at its ends, so that it does not matter how a file was saved."""
        try:
            text: str = _environment(self).get_template(f"{name}.jinja").render(values)
        except Exception as error:
            # A fault of syntax knows its place, which may be in a template that this one includes.
            where = f"{vars(error)['name']}, line {line}" if (line := vars(error).get("lineno")) else f"{name}.jinja"
            raise SettingsError(f"the template {where}: {error}") from None
        return text.strip()

    def to_data(self) -> dict[str, Any]:
        return {"edition": self.edition} | ({"own": dict(self.own)} if self.own else {})

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Templates":
        if data["edition"] not in EDITIONS:
            raise SettingsError(f"the run was judged with the prompts {data['edition']!r}; upgrade rubricate")
        return cls(data["edition"], tuple(sorted(data.get("own", {}).items())))


def render(name: str, **values: object) -> str:
    """Values go in as they are: a template never evaluates them."""
    text: str = _environment(None).get_template(f"{name}.jinja").render(values)
    return text


@cache
def _environment(templates: Templates | None) -> Any:
    with no_fork:
        import jinja2.sandbox

    own = {f"{name}.jinja": source for name, source in (templates.own if templates else ())}
    built_in = jinja2.PackageLoader(__name__, templates.edition if templates else ".")
    # A run folder holds the user's templates, and may come from someone else.
    return (jinja2.sandbox.ImmutableSandboxedEnvironment if own else jinja2.Environment)(
        loader=jinja2.ChoiceLoader([jinja2.DictLoader(own), built_in]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
        cache_size=-1,  # a bounded cache has a lock, which a fork could leave held
    )
