"""Questions and labels as a tokenizer's ids."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from rubricate.core import SettingsError, cached_property
from rubricate.core.marks import HARMONY, MUSE, THINK, marks_in
from rubricate.core.thinking import policy_of
from rubricate.models import control_tokens
from rubricate.models.protocol import MultipleChoice

_NO_STATED_LIMIT = 10**8
_ASSUMED_CONTEXT = 2048
# T5's tokenizer says 512, but its positions are relative, and flan-t5 still finds a sentence among this many tokens.
_T5_CONTEXT = 2048
_LOST_SHOWN = 12
LOSS_NOTE = "the judge's tokenizer cannot represent these characters: {}"
# Some templates print today's date, which would change verdicts overnight.
_SOME_DAY = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_ANSWER_CHANNELS = {HARMONY: "<|channel|>final<|message|>", MUSE: " to=user<|message|>"}
_TRANSLATIONS = {"Yes": "Sí Si Sì Sim Oui Ja Да 是 はい 예 نعم", "No": "Non Não Nein Nee Нет 否 不 いいえ لا"}


class LabelTokens(NamedTuple):
    """The tokens that spell a label, and those that translate it.

    A translation counts only where it is the likeliest token, since it can also begin another word.
    """

    own: list[int]
    translations: set[int]


class Encoding:
    """Turns prompts and labels into one model's token ids, through its chat template if it has one."""

    def __init__(self, tokenizer: Any, config: Any) -> None:
        self._tokenizer = tokenizer
        self._config = config
        added = [token for token in tokenizer.added_tokens_decoder.values() if token.special or "<" in token.content]
        self._control_tokens = control_tokens.pattern_for([token.content for token in added])
        template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self._template = _TODAY.sub(lambda match: repr(_SOME_DAY.strftime(match[2])), template)
        # In these families the prompt ends before the model has chosen between thinking and answering.
        family = marks_in(self._template)
        self._answer_channel = next((text for marks, text in _ANSWER_CHANNELS.items() if marks in family), "")
        self.label_tokens = lru_cache(None)(self._label_tokens)
        self.tokens_of = lru_cache(None)(self._tokens_of)
        self._is_lost = lru_cache(None)(self._becomes_unknown)

    def context(self, asked: int | None) -> int:
        """Returns how many tokens fit: as many as were `asked` for, or else the length that the model was trained on.

        The user may go beyond that length, but not beyond the model's last position.
        """
        positions = getattr(self._config.get_text_config(), "max_position_embeddings", None) or _NO_STATED_LIMIT
        usual = _T5_CONTEXT if self._config.model_type == "t5" else self._tokenizer.model_max_length
        context = min(asked or usual, positions)
        return int(context) if context < _NO_STATED_LIMIT else _ASSUMED_CONTEXT

    def measure(self, text: str) -> int:
        return len(self._ids(self.as_text(text)))

    def as_text(self, text: str) -> str:
        """Returns text that holds none of the tokenizer's control tokens."""
        return control_tokens.defuse(text, self._control_tokens)

    def chat(self, messages: list[Any], chat_template: str | None = None, **options: Any) -> str:
        """Returns the messages as text, in the chat template and with a fixed date."""
        options |= {"chat_template": chat_template or self._template, "tokenize": False, "date_string": "1 Jan 2025"}
        return str(self._tokenizer.apply_chat_template(messages, **options))

    def encode(self, question: MultipleChoice) -> list[int]:
        """Returns the ids after which the model's next token is its answer."""
        return self.prompt(question.material + question.ask)

    def prompt(self, text: str, system: str = "") -> list[int]:
        """Returns the ids of a user's message, up to where the model's reply begins."""
        text = self.as_text(text)
        if self._config.is_encoder_decoder:
            return self._ids(text, add_special_tokens=True)
        if not self._template:
            preface = f"{system}\n\n" if system else ""
            return self._ids(f"{preface}{text}\nAnswer:", add_special_tokens=True)
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": text})
        if self._needs_parts:
            messages = [_with_content_parts(message) for message in messages]
        return self._ids(self.before_the_answer(messages))

    def before_the_answer(self, messages: list[Any], processor: Any = None) -> str:
        """Returns the chat as text, up to where the model's answer begins, with any thinking closed.

        A vision model's `processor` may have a template of its own.
        """
        options: dict[str, Any] = {"add_generation_prompt": True, "enable_thinking": False, "thinking": False}
        chat = self.chat(messages, chat_template=processor and processor.chat_template, **options)
        # Templates with no switch for thinking open the block themselves.
        if opened := policy_of(None, chat).opened:
            chat += "\n</think>\n\n" if opened == THINK else opened.closing
        if chat.endswith("<|start|>assistant"):
            chat += self._answer_channel
        return chat

    @cached_property
    def _needs_parts(self) -> bool:
        """Whether content has to be a list of parts. Some vision models' templates leave out plain text."""
        return "A question." not in self.chat([{"role": "user", "content": "A question."}])

    def lost_characters(self, text: str) -> str:
        """Returns the first few characters of `text` that reach the model as its unknown token."""
        lost = sorted(filter(self._is_lost, set(text)))
        return " ".join(lost[:_LOST_SHOWN]) + (" ..." if len(lost) > _LOST_SHOWN else "")

    def _becomes_unknown(self, character: str) -> bool:
        return self._tokenizer.unk_token_id in self._ids(character)

    def _tokens_of(self, label: str) -> LabelTokens:
        """Returns the tokens that spell the label, and those that spell it in other languages."""
        label_tokens = self.label_tokens(label)
        translations = self._single_tokens(_TRANSLATIONS.get(label, "").split())
        return LabelTokens(label_tokens, translations - {*label_tokens, self._tokenizer.unk_token_id})

    def _label_tokens(self, label: str) -> list[int]:
        """Returns every single token that spells `label`, which is a possible answer such as "Yes".

        A lone letter keeps its case, since in lower case it would more likely start a sentence.
        """
        cases = {label, label.lower(), label.upper()} if len(label) > 1 else {label}
        tokens = self._single_tokens(cases) | set(self._tokenizer.convert_tokens_to_ids([label]))
        tokens -= {self._tokenizer.unk_token_id, None}
        if not tokens:
            raise SettingsError(f"the judge's tokenizer has no single token for the answer {label!r}")
        return sorted(tokens)

    def _single_tokens(self, words: Iterable[str]) -> set[int]:
        """Returns the tokens that spell one of the words whole, with or without a space before it."""
        spellings = [self._ids(space + word) for word in words for space in ("", " ")]
        return {ids[0] for ids in spellings if len(ids) == 1}

    def _ids(self, text: str, add_special_tokens: bool = False) -> list[int]:
        ids: list[int] = self._tokenizer(text, add_special_tokens=add_special_tokens, verbose=False)["input_ids"]
        return ids


def _with_content_parts(message: dict[str, str]) -> dict[str, Any]:
    return {"role": message["role"], "content": [{"type": "text", "text": message["content"]}]}
