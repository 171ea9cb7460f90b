"""Which request fields a server takes, learned from its refusals."""

import copy
import hashlib
import re
from typing import Any, NamedTuple

from rubricate.core import SettingsError
from rubricate.models.protocol import SAMPLING_TEMPERATURE

_FEW_TOP_LOGPROBS = 5
_NOT_STANDARD = ("chat_template_kwargs", "prompt_cache_key", "top_p")
_CACHE_KEY_CHARACTERS = 400
# OpenAI's reasoning models refuse a cap of one token even with reasoning off.
_CAP_TOO_LOW = re.compile(r"output limit was reached|tokens\b.*(below minimum|at least|>= ?\d\d)")
_FEW_TOKENS = 16
# Anthropic's models, also behind a gateway such as OpenRouter or LiteLLM.
_CACHES_ON_REQUEST = re.compile("claude|anthropic", re.IGNORECASE)
_CACHE_MARK = "cache_control"
# OpenAI's and Gemini's; OpenRouter's; Anthropic's and DeepSeek's; DashScope's.
_THINKING_SWITCHES = ("reasoning_effort", "reasoning", "thinking", "enable_thinking")
_UNKNOWN_CAP = re.compile(r"max_completion_tokens|support|unknown|unrecognized", re.IGNORECASE)


class Asked(NamedTuple):
    """What one request asks, before it is put in a server's dialect.

    With a `schema` it asks for writing, else for logprobs. A `draw` other than 0 is the seed of a sample. `needed` is
    room for a long answer, on top of what any reply gets. The first `cached` characters of `user` are shared with other
    requests.
    """

    user: str
    schema: dict[str, Any] | None = None
    system: str = ""
    draw: int = 0
    needed: int = 0
    cached: int = 0

    @property
    def text(self) -> str:
        return self.system + self.user


def cache_key(prompt: str) -> str:
    """Returns what prompts that begin alike share, so that they can go to where their start is cached."""
    return hashlib.blake2b(prompt[:_CACHE_KEY_CHARACTERS].encode(), digest_size=8).hexdigest()


def _is_on(switch: Any) -> bool:
    """Returns whether a switch for thinking is on, in any server's form of it."""
    if not isinstance(switch, dict):
        return switch not in (None, False, "none", "disabled")
    settings = [switch[name] for name in ("enabled", "type", "effort", "max_tokens") if name in switch]
    return bool(settings) and all(map(_is_on, settings))


def _named_fields(body: dict[str, Any], complaint: str, param: str | None) -> list[str]:
    """Returns the optional field of `body` that `param` names or, failing that, those that the complaint mentions."""
    optional = [name for name in body if name not in ("model", "messages")]
    if param in optional:
        return [param]
    return [name for name in optional if re.search(rf"\b{name}\b", complaint)]


class Dialect:
    """Builds request bodies for one server.

    It starts by sending everything that helps on some server, and gives up what this one refuses.
    """

    def __init__(self, model: str, extra_body: dict[str, Any], thinks: bool = False) -> None:
        """Starts with no field refused. `extra_body` has the user's request fields, and `thinks` asks for thinking."""
        switches = extra_body.get("chat_template_kwargs")
        is_switched_on = isinstance(switches, dict) and True in (
            switches.get("enable_thinking"),
            switches.get("thinking"),
        )
        # A schema would stop the thinking of a model whose server has no reasoning parser.
        self._sends_schema = not (thinks or is_switched_on)
        self.thinks = thinks or is_switched_on or any(_is_on(extra_body.get(name)) for name in _THINKING_SWITCHES)
        # A switch of ours beside the user's could contradict it.
        self._has_own_switch = any(name in extra_body for name in _THINKING_SWITCHES)
        self._turns_reasoning_on = thinks and not (is_switched_on or self._has_own_switch)
        self.picks_providers = False
        self._model = model
        self._extra_body = extra_body
        self._refused: frozenset[str] = frozenset()
        # They come for every token of the thinking too.
        self._top_logprobs = _FEW_TOP_LOGPROBS if self.thinks else 20
        self._turns_reasoning_off = False
        self.shortest_reply = 1
        # Lets a request that was refused see whether another has learned the lesson meanwhile.
        self.version = 0
        self.has_been_accepted = False
        self.has_given_logprobs = False
        self.has_counted_cached_tokens = False

    @property
    def takes_logprobs(self) -> bool:
        return "logprobs" not in self._refused and self._extra_body.get("logprobs", True) is True

    @property
    def caches_prompts(self) -> bool:
        return self.has_counted_cached_tokens or self._marks_what_to_cache

    @property
    def _marks_what_to_cache(self) -> bool:
        return bool(_CACHES_ON_REQUEST.search(self._model)) and _CACHE_MARK not in self._refused

    def _content(self, asked: Asked) -> str | list[dict[str, Any]]:
        """Returns the content of the user's message. Its shared start is marked if the server caches on request."""
        if not (asked.cached and self._marks_what_to_cache):
            return asked.user
        shared = {"type": "text", "text": asked.user[: asked.cached], _CACHE_MARK: {"type": "ephemeral"}}
        return [shared, {"type": "text", "text": asked.user[asked.cached :]}]

    def request(self, asked: Asked, room: int) -> dict[str, Any]:
        """Returns the body of a chat completion that lets the model write `room` tokens."""
        body = self._default_body(asked, room)
        our_switches = body.get("chat_template_kwargs", {})
        body = {name: value for name, value in body.items() if name not in self._refused}
        body |= self._extra_body
        switches = body.get("chat_template_kwargs")
        if self.thinks and isinstance(switches, dict):
            body["chat_template_kwargs"] = our_switches | switches
        return {name: value for name, value in body.items() if value is not None}

    def _default_body(self, asked: Asked, room: int) -> dict[str, Any]:
        """Returns the body before the refused fields are taken out, and the user's extra ones put in.

        `room` is the most tokens that the reply may have.
        """
        schema = asked.schema
        messages = [{"role": "system", "content": asked.system}] if asked.system else []
        cap_field = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        body: dict[str, Any] = {
            "model": self._model,
            "messages": [*messages, {"role": "user", "content": self._content(asked)}],
            cap_field: max(room, self.shortest_reply),
            "temperature": SAMPLING_TEMPERATURE if asked.draw else 0,
            "seed": asked.draw or None,
            # SGLang takes top_p from the model's defaults, and under 1 it yields logprobs of -inf.
            "top_p": 1,
            "chat_template_kwargs": {"enable_thinking": self.thinks, "thinking": self.thinks},
            "prompt_cache_key": cache_key(asked.text),
        }
        if self._turns_reasoning_on or self._turns_reasoning_off:
            body["reasoning_effort"] = "medium" if self.thinks else "none"
        if schema and self._sends_schema:
            named = {"name": "judgment", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        elif not schema and self.takes_logprobs:
            body |= {"logprobs": True, "top_logprobs": self._top_logprobs}
            if self.picks_providers:
                # OpenRouter would otherwise pass the request to a provider that ignores logprobs.
                body = self._standard_only(body) | {"provider": {"require_parameters": True}}
        return body

    def turn_reasoning_off(self) -> bool:
        """Has later requests ask for no reasoning, and returns whether there was still this to try."""
        if self.thinks or self._turns_reasoning_off or self._has_own_switch:
            return False
        self._turns_reasoning_off = True
        self.version += 1
        return True

    def adapted(self, body: dict[str, Any], complaint: str, param: str | None) -> "Dialect | None":
        """Returns a dialect to try after `body` was refused, if the complaint suggests one."""
        trial = copy.copy(self)
        return trial if trial._adapt(body, complaint, param) else None

    def standard(self) -> "Dialect":
        """Returns a copy to try, whose requests lack the fields that few servers know.

        If those have been given up already, it lacks `reasoning_effort` too.
        """
        trial = copy.copy(self)
        is_standard = self._refused >= set(_NOT_STANDARD)
        if is_standard:
            trial._refused |= {"reasoning_effort"}
        else:
            trial._refused |= set(_NOT_STANDARD)
        return trial

    def adopt(self, trial: "Dialect") -> None:
        """Keeps the changes that got a request accepted. A text that is refused in any dialect thus teaches nothing.

        `trial` is the changed copy of this dialect, or choice of request fields, in which that request was built.
        """
        self._refused |= trial._refused
        self._top_logprobs = min(self._top_logprobs, trial._top_logprobs)
        self._turns_reasoning_off |= trial._turns_reasoning_off
        self.shortest_reply = max(self.shortest_reply, trial.shortest_reply)
        self.version += 1

    def _adapt(self, body: dict[str, Any], complaint: str, param: str | None) -> bool:
        """Changes this dialect as the complaint about `body` suggests. Returns whether the next request will differ.

        A dialect is a choice of the request fields to send. `complaint` is the server's error, and `param` is the field
        that it blames, if it names one.
        """
        if self.shortest_reply == 1 and _CAP_TOO_LOW.search(complaint):
            self.shortest_reply = _FEW_TOKENS
            return True
        if _CACHE_MARK in complaint and self._marks_what_to_cache:
            self._refused |= {_CACHE_MARK}
            return True
        blamed = self._blamed_fields(body, complaint, param)
        if not blamed or set(blamed) <= self._refused:
            return False
        self._give_up(blamed, complaint)
        return True

    def _blamed_fields(self, body: dict[str, Any], complaint: str, param: str | None) -> list[str]:
        """Returns the fields of `body` that the complaint points to, and that may be given up.

        Raises `SettingsError` if it names only the user's extra fields, and the server has accepted nothing yet.
        `complaint` is the server's error, and `param` is the field that it blames, if it names one.
        """
        named = _named_fields(body, complaint, param)
        # Without any cap, the budget could not hold.
        ours = [name for name in named if name not in self._extra_body and name != "max_completion_tokens"]
        if named and not ours and named[0] in self._extra_body and not self.has_been_accepted:
            raise SettingsError(f"the server refuses the extra field '{named[0]}': {complaint}")
        if "max_tokens" in ours and not _UNKNOWN_CAP.search(complaint):
            ours.remove("max_tokens")
        if "top_logprobs" in body and re.search(r"log ?prob", complaint, re.IGNORECASE) and not named:
            ours = ["logprobs"]
        if "response_format" in body and re.search(r"schema|grammar|structured", complaint) and not named:
            ours = ["response_format"]
        if self.has_given_logprobs:
            ours = [name for name in ours if "logprobs" not in name]
        return ours

    def _standard_only(self, body: dict[str, Any]) -> dict[str, Any]:
        """Returns the body without the fields that few servers know, except those that the user set."""
        return {name: value for name, value in body.items() if name not in _NOT_STANDARD or name in self._extra_body}

    def _give_up(self, names: list[str], complaint: str) -> None:
        """Stops sending those of the named fields that are missed least, unless another change may keep them.

        `names` are the request fields that the server's error, `complaint`, points to.
        """
        # A judge that was asked to think would rather do without whatever cannot go with that.
        if self.thinks and len(names) > 1:
            names = [name for name in names if name != "reasoning_effort"]
        # A complaint that names several fields may be quoting the request, so the cheapest go first.
        spare = set(names) & set(_NOT_STANDARD)
        if spare:
            self._refused |= spare
        elif "reasoning_effort" in names:
            self._refused |= {"reasoning_effort"}
        elif names[0] in ("temperature", "logprobs", "top_logprobs") and self._try_to_keep(names[0], complaint):
            return
        elif "logprobs" in names[0]:
            self._refused |= {"logprobs", "top_logprobs"}
        else:
            self._refused |= {names[0]}

    def _try_to_keep(self, name: str, complaint: str) -> bool:
        """Makes another change that may get the field accepted, and returns whether there was one to make.

        Some servers only want fewer logprobs, and OpenAI's reasoning models take them once reasoning is off. `name` is
        the request field that was refused, and `complaint` is the server's error.
        """
        is_about_count = name == "top_logprobs" or re.search(rf"\b{self._top_logprobs}\b", complaint)
        if "logprobs" in name and is_about_count and self._top_logprobs > _FEW_TOP_LOGPROBS:
            self._top_logprobs = _FEW_TOP_LOGPROBS
            return True
        return self.turn_reasoning_off()
