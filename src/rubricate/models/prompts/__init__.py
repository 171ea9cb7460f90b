"""Every word that a model is told, as the template files in this folder.

The judge's are in `chat/`. An encoder-decoder such as flan-t5 gets those too, but for the ones in `encoder_decoder/`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import SettingsError, no_fork

_FOLDER = Path(__file__).parent
_ENCODER_DECODER = "encoder_decoder/"
# Parts of the judge's prompts that a user cannot replace, since code reads the answers that they ask for.
_FRAME = ("ask", "ask_scores", "criteria_list")


class RenderedPrompt(NamedTuple):
    """A template's text, and what it may `set` about the answer to it.

    `answer_with` takes the place of the last line of ask.jinja. `is_graded` has `overall` answered from None to All.
    `temperature` divides the answers' log odds, for a model that runs in process.
    """

    text: str
    answer_with: str
    is_graded: bool
    temperature: float


@cache
def _built_in() -> tuple[tuple[str, str], ...]:
    """Returns the name and source of each built-in template of the judge, sorted by name."""
    paths = {name: _FOLDER / f"{name}.jinja" for name in _FRAME}
    paths |= {path.stem: path for path in _FOLDER.glob("chat/*.jinja")}
    paths |= {_ENCODER_DECODER + path.stem: path for path in _FOLDER.glob(f"{_ENCODER_DECODER}*.jinja")}
    return tuple(sorted((name, path.read_text("utf-8")) for name, path in paths.items()))


@dataclass(frozen=True)
class Templates:
    """All of a judge's prompts, each as a name and its source. By default they are the built-in ones.

    A run stores them, and never gets a built-in one that was added since. So code may give a template a new
    variable, which older ones ignore, but needs a migration before it asks for a new name.
    """

    sources: tuple[tuple[str, str], ...] = field(default_factory=_built_in)

    @classmethod
    def of(cls, sources: Mapping[str, str]) -> "Templates":
        return cls(tuple(sorted(sources.items())))

    def with_overrides(self, own: Mapping[str, str]) -> "Templates":
        """Returns these with a user's templates in their place, for both kinds of model."""
        replaced = {_ENCODER_DECODER + name for name in own}
        if "background" in own:
            # An encoder-decoder's own material would not include it.
            replaced.add(f"{_ENCODER_DECODER}material")
        remaining = {name: source for name, source in self.sources if name not in replaced}
        return self.of({**remaining, **own})

    def word(self, name: str, values: Mapping[str, object], is_chat: bool = True) -> RenderedPrompt:
        """Renders the template `name` with `values`. Without `is_chat`, an encoder-decoder's version is preferred.

        The text has no space at its ends, so that it does not matter how a file was saved.
        """
        environment = _sandbox(self)
        file = f"{name}.jinja"
        if not is_chat and _ENCODER_DECODER + file in environment.loader.mapping:
            file = _ENCODER_DECODER + file
        try:
            module = environment.get_template(file).make_module(values)
        except Exception as error:
            # A fault of syntax knows its place, which may be in a template that this one includes.
            line = vars(error).get("lineno")
            where = f"{vars(error)['name']}, line {line}" if line else file
            raise SettingsError(f"the template {where}: {error}") from None
        return RenderedPrompt(
            text=str(module).strip(),
            answer_with=getattr(module, "answer_with", ""),
            is_graded=getattr(module, "is_graded", False),
            temperature=getattr(module, "temperature", 1.0),
        )


def render(name: str, **values: object) -> str:
    """Renders a prompt that is not the judge's. Values go in as they are: a template never evaluates them."""
    text: str = _environment().get_template(f"{name}.jinja").render(values)
    return text


@cache
def _environment() -> Any:
    """Returns the Jinja environment of the prompts in this folder."""
    with no_fork:
        import jinja2

    return _new_environment(jinja2.Environment, jinja2.PackageLoader(__name__, "."))


@cache
def _sandbox(templates: Templates) -> Any:
    """Returns a sandboxed Jinja environment of these templates, since a run folder may come from someone else."""
    with no_fork:
        import jinja2.sandbox

    loader = jinja2.DictLoader({f"{name}.jinja": source for name, source in templates.sources})
    return _new_environment(jinja2.sandbox.ImmutableSandboxedEnvironment, loader)


def _new_environment(environment_class: Any, loader: Any) -> Any:
    import jinja2

    return environment_class(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
        cache_size=-1,  # a bounded cache has a lock, which a fork could leave held
    )
