"""Keeps chat control tokens in users' text from acting as control tokens."""

import re

# A server tokenizes what it is sent with control tokens on, and does not say which it has.
_KNOWN = re.compile(
    r"""
      < (?= [|｜] [^\s<>]{1,60} >
          | [\w/]{1,40} \| >
          | /? (?: s | bos | eos | pad | unk | sop | eop | extra_id_\d+ | SPECIAL_\d+ | seed:\w+
                 | think | tool_call | tool_response | (?:start|end)_of_\w+ ) >
          | </?SYS>> )
    | \[ (?= /? (?: INST | SYSTEM_PROMPT | AVAILABLE_TOOLS | TOOL_CALLS | TOOL_RESULTS | THINK | gMASK ) \] )
    """,
    re.VERBOSE,
)
_WHOLE_TOKEN = re.compile(rf"(?:{_KNOWN.pattern})[^\s>\]]*[>\]]+", re.VERBOSE)


def defuse(text: str, tokens: re.Pattern[str] = _KNOWN) -> str:
    """Returns the text with a space after the first character of each control token.

    That leaves the token readable, and makes it ordinary text.
    """
    return tokens.sub(r"\g<0> ", text)


def pattern_for(tokens: list[str]) -> re.Pattern[str]:
    """Returns the `tokens` argument of `defuse` for a tokenizer's own control tokens."""
    starts = [f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in tokens if len(token) > 1]
    return re.compile("|".join(starts) or "(?!)")


def without_control_tokens(text: str) -> str:
    return _WHOLE_TOKEN.sub("", text)
