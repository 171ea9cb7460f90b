"""A key goes only to the server that it was given for."""

import pytest

from rubricate import SettingsError
from rubricate.models.served.transport.keys import credentials_for, keys_in_environment
from rubricate.models.settings import ModelSettings
from tests.scripted import Failure, ScriptedServer

OPENAI = {"OPENAI_API_KEY": "openais-key", "OPENAI_ORG_ID": "org", "OPENAI_PROJECT_ID": "project"}
MAIN = ModelSettings(base_url="https://judge.example/v1")
ROLES = {
    "writer": "RUBRICATE_WRITER_API_KEY",
    "analyst": "RUBRICATE_ANALYST_API_KEY",
    "second judge": "RUBRICATE_SECOND_JUDGE_API_KEY",
    "embedder": "RUBRICATE_EMBEDDER_API_KEY",
}


@pytest.fixture
def other():
    with ScriptedServer() as other:
        yield other
        other.shutdown()


@pytest.mark.parametrize(
    ("url", "named", "is_sent"),
    [
        ("https://api.openai.com/v1", {}, True),
        ("https://EU.api.openai.com:443/v1", {}, True),
        ("http://api.openai.com/v1", {}, False),
        ("https://api.openai.com.example/v1", {}, False),
        ("https://api.openai.com@judge.example/v1", {}, False),
        ("https://judge.example/api.openai.com", {}, False),
        ("https://judge.example/v1", {"OPENAI_BASE_URL": "https://judge.example:443/openai"}, True),
        ("https://judge.example/v1", {"OPENAI_API_BASE": "https://judge.example"}, True),
        ("https://judge.example/v1", {"OPENAI_BASE_URL": "https://judge.example:8443"}, False),
        ("https://judge.example/v1", {"OPENAI_BASE_URL": "nonsense"}, False),
    ],
)
def test_openais_variables_are_for_openai_or_the_host_that_stands_for_it(url, named, is_sent):
    credentials = credentials_for(ModelSettings(base_url=url), OPENAI | named)
    expected = ("openais-key", ["org", "project"]) if is_sent else ("", [])
    assert (credentials.key, list(credentials.account_headers.values())) == expected


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    ("url", "is_shared"),
    [
        (None, True),
        ("https://judge.example/other", True),
        ("https://judge.example:8443", False),
        ("http://judge.example", False),
    ],
)
def test_a_role_shares_the_judges_key_only_on_the_judges_server(role, url, is_shared):
    environment = {"RUBRICATE_API_KEY": "main"}
    settings = MAIN.for_role(role, "model", url)
    assert credentials_for(settings, environment).key == ("main" if is_shared else "")
    assert credentials_for(settings, environment | {ROLES[role]: "own"}).key == "own"
    with_argument = ModelSettings(base_url=MAIN.base_url, api_key="given").for_role(role, "model", url)
    assert credentials_for(with_argument, {}).key == ("given" if is_shared else "")


def test_beside_a_judge_in_process_a_writer_is_told_to_use_its_own_variable():
    writer = ModelSettings().for_role("writer", "model", "https://writer.example/v1")
    credentials = credentials_for(writer, {"RUBRICATE_API_KEY": "main"})
    assert credentials.key == "" and "Set RUBRICATE_WRITER_API_KEY" in credentials.complaint


def with_named_judge(served, name, url):
    rubric = ["It mentions cats.", {"criterion": "It mentions dogs.", "judge": name}]
    return served(rubric, judges={name: {"judge": "vet", "base_url": url}}, guard=False)


@pytest.mark.parametrize(
    ("name", "variable"), [("safety-2", "RUBRICATE_SAFETY_2_API_KEY"), ("writer", "RUBRICATE_JUDGE_WRITER_API_KEY")]
)
def test_a_named_judge_gets_its_own_key_and_a_401_names_the_variable(
    served, server, other, monkeypatch, name, variable
):
    for unrelated, key in (OPENAI | {"RUBRICATE_API_KEY": "main-key", "RUBRICATE_WRITER_API_KEY": "writers"}).items():
        monkeypatch.setenv(unrelated, key)
    answer = other.script
    other.script = lambda request: answer(request) if request.authorization == "Bearer own-key" else Failure(401)
    with pytest.raises(SettingsError, match=f"Set {variable}"):
        with_named_judge(served, name, other.url).score("q", ["cats"])
    monkeypatch.setenv(variable, "own-key")
    assert with_named_judge(served, name, other.url).score("q", ["cats"])[0].error is None
    assert {request.authorization for request in other.requests} == {"Bearer none", "Bearer own-key"}
    assert {request.authorization for request in server.requests} == {"Bearer main-key"}
    assert not any(request.headers["OpenAI-Organization"] for request in server.requests + other.requests)


def test_two_servers_cannot_share_one_variable(served, server, other):
    judges = {"a-b": {"judge": "m", "base_url": server.url}, "a_b": {"judge": "m", "base_url": other.url}}
    with pytest.raises(SettingsError, match="RUBRICATE_A_B_API_KEY"):
        served(judges=judges)


@pytest.mark.parametrize(("query", "is_followed"), [("", True), ("?api-version=1", False)])
def test_a_redirect_to_another_server_carries_no_key(served, server, other, query, is_followed):
    server.script = lambda _: Failure(307, headers={"Location": f"{other.url}/chat/completions"})
    served(base_url=server.url + query, api_key="secret-key", guard=False).score("q", ["cats"])
    assert bool(other.requests) == is_followed
    assert not any("secret-key" in str(request.headers) for request in other.requests)


def test_another_process_is_given_each_key_under_its_own_name(monkeypatch):
    keys = {"RUBRICATE_API_KEY": "main", "RUBRICATE_WRITER_API_KEY": "writers", "OPENAI_API_KEY": "openais"}
    for name, key in (keys | {"RUBRICATE_SERVICE_TOKEN": "token"}).items():
        monkeypatch.setenv(name, key)
    assert keys.items() <= keys_in_environment().items()
    assert "RUBRICATE_SERVICE_TOKEN" not in keys_in_environment()
