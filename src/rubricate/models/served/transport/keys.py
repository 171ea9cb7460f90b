"""Which key a server is sent. docs/reference/judges.md gives the rule."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from rubricate.models.settings import ModelSettings, origin_of

_OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
# A region, as in eu.api.openai.com, takes the same key.
_OPENAI_ORIGIN = re.compile(r"https://(\w+\.)?api\.openai\.com:443")
_OUR_VARIABLE = re.compile(r"RUBRICATE_(\w+_)?API_KEY")


class Credentials(NamedTuple):
    """The key and the account headers that a server is sent.

    `complaint` is what to say of a server that refuses them, and names the variable to set.
    """

    key: str
    account_headers: dict[str, str]
    complaint: str


def credentials_for(settings: ModelSettings, environment: Mapping[str, str]) -> Credentials:
    """Returns the credentials for a model's server: its `api_key`, or else the first of its variables that is set."""
    variables = list(settings.key_variables)
    headers = {}
    if is_openai(str(settings.base_url), environment):
        variables.append(_OPENAI_KEY)
        headers = {header: environment[name] for header, name in _ACCOUNT_HEADERS.items() if environment.get(name)}
    if settings.api_key:
        return Credentials(settings.api_key.get_secret_value().strip(), headers, "refuses the key from 'api_key'")
    for name in variables:
        if environment.get(name):
            advice = "" if name == variables[0] else f". A key of its own goes in {variables[0]}"
            return Credentials(environment[name].strip(), headers, f"refuses the key from {name}{advice}")
    return Credentials("", headers, f"refuses the key, as none is set for it. Set {' or '.join(variables)}")


def is_openai(url: str, environment: Mapping[str, str]) -> bool:
    """Returns whether OpenAI's variables are meant for this server."""
    named = [origin_of(environment[name]) for name in _OPENAI_URLS if environment.get(name)]
    return bool(_OPENAI_ORIGIN.fullmatch(origin_of(url))) or origin_of(url) in named


def keys_in_environment() -> dict[str, str]:
    """Returns the variables that another process needs, to send each server the key that this one would."""
    openai = (_OPENAI_KEY, *_OPENAI_URLS, *_ACCOUNT_HEADERS.values())
    return {name: value for name, value in os.environ.items() if name in openai or _OUR_VARIABLE.fullmatch(name)}
