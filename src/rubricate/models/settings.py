"""One model, whatever its role, and how it is run or reached."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from rubricate.core import SettingsError, validated

DEFAULT_JUDGE = "google/flan-t5-large"
DEFAULT_RETRIES = 3
DEFAULT_TIMEOUT = 120.0
DEFAULT_VERDICTS_PER_CALL = 32


class ModelSettings(BaseModel, frozen=True, defer_build=True):
    """One model's name, and how it is run or reached.

    Values are given under the names of `Scorer`'s arguments, so that a complaint names the right one.
    """

    name: str = Field(DEFAULT_JUDGE, min_length=1, alias="judge")
    base_url: str | None = None
    api_key: SecretStr | None = None
    context: int | None = Field(None, ge=128)
    cache: Path | None = None
    token_budget: int | None = Field(None, ge=0)
    device: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    retries: int = Field(DEFAULT_RETRIES, ge=0)
    judge_thinks: bool = False
    verdicts_per_call: int = Field(DEFAULT_VERDICTS_PER_CALL, ge=1)
    concurrency: int | None = Field(None, ge=1, le=1000)
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0, allow_inf_nan=False)
    extra_body: dict[str, Any] = Field(default_factory=dict)
    role: str = "judge"
    refusal: str = ""  # why the model must not be opened, where it must not
    key_variables: tuple[str, ...] = ("RUBRICATE_API_KEY",)  # where to look for the key, without an `api_key`

    def for_role(self, role: str, model: str, url: str | None, key_name: str = "", /, **others: Any) -> Self:
        """Returns the settings of another model, which inherits from this one.

        A model with a URL of its own inherits only the key, and only if it is on the same server. Its own variable for
        a key is named after `key_name`, or else the role.
        """
        shared = ("base_url", "retries", "concurrency", "verdicts_per_call", "timeout", "device", "dtype", "cache")
        inherited = {} if url else {name: getattr(self, name) for name in shared}
        own_variable = key_variable(key_name or role)
        inherited["key_variables"] = (own_variable,)
        if self.base_url and origin_of(url or self.base_url) == origin_of(self.base_url):
            inherited["key_variables"] += self.key_variables
            inherited["api_key"] = None if os.environ.get(own_variable) else self.api_key
        try:
            return validated(type(self), {"base_url": url, **inherited, "judge": model, "role": role, **others})
        except SettingsError as fault:
            raise SettingsError(f"the {role}: {fault}") from None

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str | None) -> str | None:
        """Returns the URL without a closing slash or /chat/completions. Raises unless it is an HTTP URL."""
        if url is None:
            return None
        if not is_http_url(url):
            raise ValueError("expected a URL such as http://localhost:8000/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("extra_body")
    @classmethod
    def _check_extra_body(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Raises if the fields would replace the question, or are not JSON."""
        reserved = sorted(fields.keys() & {"model", "messages", "stream"})
        if reserved:
            raise ValueError(f"rubricate sets '{reserved[0]}' itself")
        try:
            json.dumps(fields, allow_nan=False)
        except TypeError as error:
            raise ValueError(str(error)) from None
        return fields

    @model_validator(mode="after")
    def _check_options_suit_the_judge(self) -> Self:
        for name in ("extra_body", "judge_thinks"):
            if self.base_url is None and getattr(self, name):
                raise ValueError(f"'{name}' is for a served judge, and there is no 'base_url'")
        if self.base_url is not None and (self.device or self.dtype not in ("auto", "float32")):
            raise ValueError("'device' and 'dtype' are for the in-process judge, and there is a 'base_url'")
        return self


MODEL_OPTIONS = frozenset(field.alias or name for name, field in ModelSettings.model_fields.items())


def key_variable(name: str) -> str:
    """Returns the variable that holds the key of the server for a role or a named judge."""
    spelled = re.sub(r"\W", "_", name).upper()
    return f"RUBRICATE_{spelled}_API_KEY"


def origin_of(url: str) -> str:
    """Returns the scheme, host and port, which say who gets a request. It is empty for what is no URL."""
    if not isinstance(url, str) or not is_http_url(url):
        return ""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{parts.hostname}:{port}"


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
