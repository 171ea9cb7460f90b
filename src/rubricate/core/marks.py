"""The marks that each family of models puts around its thinking, as vLLM's and SGLang's parsers list them."""

import re
from functools import lru_cache
from typing import NamedTuple

from rubricate.core.errors import InputError, quoted

# Marks are named as "OPENING...CLOSING" or, where the chat template writes the opening, as "...CLOSING".
GAP = "..."
NO_MARKS = "none"
_LONGEST_NAME = 200
MOST_NAMES = 8

# <think>, <thinking>, <seed:think>, <mm:think>, <ifm|think_fast> and Hunyuan's <think:6124c78e>.
TAG = r"(?:\w{1,8}[:|])?think(?:ing|_fast|_faster)?(?::\w{1,32})?"


class Marks(NamedTuple):
    """What opens and closes one family's thinking. `frames` are the marks around its answer, which say nothing.

    A prompt that ends with one of the `headers` may be for this family. With `has_channels`, a turn is a series of
    messages that each end with `closing`, and thinking is one of them that the user never sees.
    """

    opening: str
    closing: str
    frames: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    has_channels: bool = False

    @property
    def name(self) -> str:
        return f"{self.opening}{GAP}{self.closing}"


THINK = Marks(
    "<think>",
    "</think>",
    headers=(
        "<|im_start|>assistant",
        "<｜Assistant｜>",
        "<|assistant|>",
        "assistant<|end_header_id|>",
        "assistant<|end_of_role|>",
        "[/INST]",
    ),
)
HARMONY = Marks(
    "<|channel|>analysis<|message|>",
    "<|end|>",
    ("<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|end|>", "<|return|>"),
    headers=("<|start|>assistant",),
    has_channels=True,
)
MUSE = Marks(
    "to=self<|message|>",
    "<|eom|>",
    ("<|start|>assistant", "to=user<|message|>", "<|eom|>", "<|eot|>"),
    headers=("<|start|>assistant",),
    has_channels=True,
)
INKLING = Marks(
    "<|content_thinking|>",
    "<|end_message|>",
    ("<|message_model|>", "<|content_text|>", "<|end_message|>", "<|content_model_end_sampling|>"),
    headers=("<|message_model|>",),
    has_channels=True,
)
KIMI = Marks(
    "<|open|>think<|sep|>",
    "<|close|>think<|sep|>",
    ("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>"),
)
COHERE = Marks(
    "<|START_THINKING|>",
    "<|END_THINKING|>",
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
    headers=("<|CHATBOT_TOKEN|>",),
)
GEMMA = Marks("<|channel>thought", "<channel|>", headers=("<|turn>model",))
MISTRAL = Marks("[THINK]", "[/THINK]", headers=("[/INST]",))
PLAMO = Marks("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>")
GRANITE = Marks("Here is my thought process:", "Here is my response:", headers=("assistant<|end_of_role|>",))
KIMI_VL = Marks("◁think▷", "◁/think▷")
APERTUS = Marks("<|inner_prefix|>", "<|inner_suffix|>", frames=("<|assistant_end|>",), headers=("<|assistant_start|>",))
ERGO = Marks("<ctrl1>", "<ctrl2>", headers=("<ctrl0>",))

FAMILIES = (THINK, HARMONY, MUSE, INKLING, KIMI, COHERE, GEMMA, MISTRAL, PLAMO, GRANITE, KIMI_VL, APERTUS, ERGO)


def tagged(tag: str) -> Marks:
    """Returns the marks that are this tag in angle brackets."""
    return THINK if tag == "think" else Marks(f"<{tag}>", f"</{tag}>")


def marks_in(text: str) -> list[Marks]:
    """Returns the families whose marks a text holds, such as a chat template or a prompt that asks for them."""
    tags = [tagged(tag) for tag in re.findall(rf"</?({TAG})>", text)]
    families = [family for family in FAMILIES if family.opening in text]
    return list(dict.fromkeys(tags + families))


def checked_names(value: object) -> tuple[str, ...]:
    """Returns the names of marks that a setting or a row gives, as one text or as a list.

    A name is such as "<think>...</think>". "none" is left out, and a malformed name raises `InputError`.
    """
    names = list(value) if isinstance(value, list | tuple) else [value]
    if len(names) > MOST_NAMES:
        raise InputError(f"{len(names)} pairs of marks; the limit is {MOST_NAMES}")
    names = [name for name in names if name != NO_MARKS]
    for name in names:
        if not (isinstance(name, str) and name.partition(GAP)[2].strip() and len(name) <= _LONGEST_NAME):
            raise InputError(f"expected 'OPENING{GAP}CLOSING', '{GAP}CLOSING' or '{NO_MARKS}', got {quoted(name)}")
    return tuple(str(name).encode(errors="replace").decode() for name in names)


@lru_cache(256)
def marks_named(name: str) -> Marks:
    """Returns the marks that a name such as "<think>...</think>" stands for: a built-in family, or else a new one."""
    opening, _, closing = (part.strip() for part in name.partition(GAP))
    for marks in (*FAMILIES, *marks_in(closing)):
        if marks.closing == closing and opening in ("", marks.opening):
            return marks
    return Marks(opening, closing)
