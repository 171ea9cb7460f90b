"""The adapter, and the trainers on it. tests/integration runs them against their real packages."""

import asyncio
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

import rubricate
from rubricate import Evolution, RemoteScorer, SettingsError, UnscoredError
from rubricate.inputs.rows.aliases import fields_of_truth
from rubricate.integrations import nemo_gym, slime, tinker
from rubricate.integrations.adapter import Adapter
from tests.scripted import Failure, by_keyword

LOOP = "cats " + "and so on and on " * 12


@pytest.fixture(autouse=True)
def _with_outages(server):
    server.script = lambda request: Failure(503) if "refused" in request.text else by_keyword(request)


def test_an_unscored_rollout_gets_its_groups_mean(served):
    rewards = Adapter(served(retries=0)).rewards("Pets?", ["cats", "dogs", "refused"], task="pets")
    assert rewards.values == approx([0.9, 0.1, 0.5])
    assert rewards.scores[2].reward is None
    assert rewards.metrics["rubricate/tasks/pets/unscored"] == approx(1 / 3)


def test_a_group_that_is_all_unscored_has_no_advantage_and_a_lone_rollout_needs_a_history(served):
    adapter = Adapter(served(retries=0, max_failed_batches=None))
    assert adapter.rewards("Pets?", ["refused", "refused too"]).values == [0, 0]
    with pytest.raises(UnscoredError):
        adapter.rewards("Pets?", ["refused"])
    adapter.rewards("Pets?", ["cats"])
    assert asyncio.run(adapter.arewards("Pets?", ["refused"])).values == approx([0.9])


def test_a_service_gathers_samples_for_the_mean(service):
    adapter = Adapter(RemoteScorer(service().url))

    async def siblings():
        samples = (adapter.arewards("Pets?", [text], group="g", group_size=3) for text in ("cats", "dogs", "refused"))
        return [value for rewards in await asyncio.gather(*samples) for value in rewards.values]

    assert asyncio.run(siblings()) == approx([0.9, 0.1, 0.5])


@pytest.mark.parametrize("is_remote", [False, True])
def test_findings_and_shares_are_among_the_metrics(served, service, tmp_path, is_remote):
    if is_remote:
        scorer = RemoteScorer(service("--run", tmp_path, "--evolve", "--analyst", "none").url)
    else:
        scorer = served(run=tmp_path, evolve=Evolution(analyst=False, synchronous=True))
    for step in range(8):
        responses = [LOOP, LOOP + "again", "dogs", "birds"] if step > 2 else ["cats", "dogs", "birds", "mice"]
        scorer.score_groups({"prompt": f"Pets {n}?", "responses": responses, "step": step} for n in range(8))
    metrics = Adapter(scorer).rewards("Pets?", ["cats"], step=8).metrics
    assert metrics["rubricate/behaviours/repetition"] == approx(0.5)
    assert metrics["rubricate/behaviours/prompt_copy"] == 0
    assert metrics["rubricate/finding/repetition"] == 3


def test_a_run_that_nothing_examines_reports_no_absence_of_findings(service, tmp_path):
    metrics = Adapter(RemoteScorer(service("--run", tmp_path).url)).rewards("Pets?", ["cats"]).metrics
    assert "rubricate/findings" not in metrics


def test_no_integration_reaches_into_a_scorer():
    for file in (Path(rubricate.__file__).parent / "integrations").glob("*.py"):
        assert not re.search(r"scorer\._|\._pipeline", file.read_text()), file.name


class Letters:
    """A tokenizer and a renderer with a token for each letter."""

    def __init__(self):
        self.tokenizer = self

    def encode(self, text):
        return list(map(ord, text))

    def decode(self, tokens):
        return "".join(map(chr, tokens))

    def parse_response(self, tokens):
        return {"role": "assistant", "content": self.decode(tokens).removesuffix("<|im_end|>")}, True


OPENING = "<|im_start|>user\nPets?<|im_end|>\n<|im_start|>assistant\n"
BETWEEN = "\n<|im_start|>user\n<tool_response>\ncats\n</tool_response><|im_end|>\n<|im_start|>assistant\n"


def trajectory(*turns):
    transitions, so_far = [], OPENING
    for turn in turns:
        observation = SimpleNamespace(chunks=[SimpleNamespace(tokens=Letters().encode(so_far))])
        transitions.append(SimpleNamespace(ob=observation, ac=SimpleNamespace(tokens=Letters().encode(turn))))
        so_far += turn + BETWEEN
    return SimpleNamespace(transitions=transitions)


def test_tinkers_group_gets_rewards_and_an_environments_words_earn_none(served):
    group = [trajectory("cats<|im_end|>"), trajectory("Looking.<|im_end|>", "dogs<|im_end|>"), trajectory("refused")]
    checked = served([{"check": "regex", "pattern": "cats"}])
    assert [reward for reward, _ in asyncio.run(tinker.group_rewards(checked, Letters(), group))] == [1, 0, 0]
    judged = asyncio.run(tinker.group_rewards(served(retries=0), Letters(), group[::2]))
    assert [(reward, metrics["rubricate/unscored"]) for reward, metrics in judged] == [(approx(0.9), 0.5)] * 2


def test_tinkers_judge_reads_the_prompt_and_the_results(served, server):
    asyncio.run(tinker.group_rewards(served(), Letters(), [trajectory("Looking.<|im_end|>", "dogs<|im_end|>")]))
    assert '"""\nPets?\n"""' in server.requests[0].text
    assert server.requests[0].response == "[assistant] Looking.\n[tool result] cats\n[assistant] dogs"


@pytest.mark.parametrize(
    ("earlier", "shown", "new"),
    [("rb", "rbr", "r"), ("rb", "br", "r"), ("b", "r", "r"), ("rb", "rb", ""), ("", "r", "r")],
)
def test_a_screen_that_recurs_in_tinker_is_shown_again(earlier, shown, new):
    assert tinker._after_the_overlap(list(earlier), list(shown)) == list(new)


def test_a_label_that_names_a_container_is_still_the_reference():
    label = {"answer": "7", "image": "python:3.12"}
    assert fields_of_truth(label)["reference"] == label


def arguments(group_rm, **settings):
    sizes = {"rollout_batch_size": 2, "over_sampling_batch_size": 2, "n_samples_per_prompt": 2}
    return SimpleNamespace(
        rubricate=settings, group_rm=group_rm, dynamic_sampling_filter_path=None, hf_checkpoint="", **sizes
    )


def sample(*stretches, **fields):
    mask = [1 - at % 2 for at, text in enumerate(stretches) for _ in text]
    usual = {"prompt": OPENING, "label": None, "metadata": {}, "multimodal_inputs": None, "group_index": 5}
    tokens = Letters().encode(OPENING + "".join(stretches))
    return SimpleNamespace(response="".join(stretches), loss_mask=mask, tokens=tokens, **usual | fields)


def test_slimes_group_and_its_log(server, tmp_path):
    judging = {"judge": "scripted", "base_url": server.url, "guard": False, "retries": 0, "run": tmp_path}
    args = arguments(True, rubric="It mentions cats.", **judging)
    samples = [sample(f"{text}<|im_end|>") for text in ("cats", "dogs", "refused")]
    assert asyncio.run(slime.reward(args, samples)) == approx([0.9, 0.1, 0.5])
    assert Adapter.for_settings(args.rubricate).scorer.status()["step"] == 2
    assert slime.log(2, args, samples, logged := {}, 1.0) is False
    assert logged["rollout/rubricate/unscored"] == approx(1 / 3)


def test_slimes_sample_has_its_own_rubric_and_earns_nothing_by_a_tools_words(monkeypatch):
    monkeypatch.setattr(slime, "_tokenizer", lambda _: Letters())
    args, own = arguments(False, guard=False), {"rubric": [{"check": "regex", "pattern": "cats"}]}
    assert asyncio.run(slime.reward(args, sample("cats", metadata=dict(own)))) == 1
    assert asyncio.run(slime.reward(args, sample("Looking.<|im_end|>", BETWEEN, "dogs", metadata=dict(own)))) == 0
    with pytest.raises(SettingsError, match="--group-rm"):
        asyncio.run(slime.reward(arguments(False, mode="rank"), sample("cats")))


def verify_request(text):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    return {"responses_create_params": {"input": "Pets?"}, "response": {"output": output}, "_ng_task_index": 0}


def test_nemo_gyms_request_comes_back_with_its_reward_from_a_function_and_from_the_service(served, service):
    scorer, http = served(retries=0), service().http
    assert http.post("/seed_session", json={}).json() == {}
    for verify in (
        lambda body: asyncio.run(nemo_gym.verify(scorer, body)),
        lambda body: http.post("/verify", json=body).json(),
    ):
        answers = [verify(verify_request(text)) for text in ("cats", "refused")]
        assert [(own["reward"], own["rubricate/unscored"]) for own in answers] == [(approx(0.9), 0), (approx(0.9), 1)]
        assert answers[0].items() >= verify_request("cats").items()
    assert http.post("/verify", json={"response": "cats"}).status_code == 422
