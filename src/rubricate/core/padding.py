"""Removes the tokens that end or pad a sequence, where decoding has left them in its text."""

import re

_NAMES = (
    r"im_end|endoftext|end_of_text|eot_id|eom_id|eot|end|return|call|user|observation|END_OF_TURN_TOKEN|end▁of▁sentence"
    r"|begin_of_text|begin▁of▁sentence|▁pad▁"
    r"|(?:fim_|vision_|image_)?pad|finetune_right_pad_id|reserved_special_token_\d{1,3}"
)
_FILLER = rf"<[|｜](?:{_NAMES})[|｜]>|</s>|<(?:eos|pad|PAD|unk|end_of_turn|turn\||seed:(?:eos|pad))>|\[PAD\]"
_LONGEST = 80
# Unless the last token comes this often, the tokens at the end of an answer may be its own words, about tokens.
LEAST_PADDING = 3


def without_end_tokens(text: str, least: int = 1) -> str:
    """Returns the text without the end and padding tokens at its end, if the last of them comes `least` times."""
    end = len(text.rstrip())
    if not text.endswith((">", "]"), 0, end):
        return text
    final_token = re.compile(rf"({_FILLER})\s*\Z")
    last_first: list[str] = []
    while match := final_token.search(text, max(end - _LONGEST, 0), end):
        end = match.start()
        last_first.append(match[1])
    if last_first and last_first.count(last_first[0]) >= least:
        return text[:end]
    return text


def without_start_tokens(text: str) -> str:
    """Returns the text without the start and padding tokens at its start, up to one that begins a turn."""
    return re.sub(rf"\A(?:\s*(?!<\|(?:im_start|start_header_id)\|>)(?:{_FILLER}|<s>|<bos>))+", "", text)
