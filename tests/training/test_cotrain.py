"""`rubricate cotrain` on a tiny model. It can write no rubric unaided, so any reply is taken for one."""

import json
import zlib
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

from rubricate import Scorer
from rubricate.behaviours.kinds.judged import watched
from rubricate.behaviours.kinds.length import TooShort
from rubricate.behaviours.reading.verdict_reader import VerdictReader
from rubricate.training import cotrain
from rubricate.training.cotraining import flagged, phase_data, reward
from rubricate.training.cotraining import unlabelled_pairs as pairs
from rubricate.training.cotraining.settings import load_setup
from rubricate.writing import writer
from tests.scripted import one_token
from tests.training.paper_rank import SHORT_SCHEMA, any_reply_as_rubric

EXAMPLES = Path(__file__).parents[2] / "examples/cotrain"


@pytest.fixture
def config(save, policy, server, monkeypatch):
    save("prompts.jsonl", [{"prompt": f"Question {n}?"} for n in range(5)])
    monkeypatch.setattr(reward, "rubric_in", any_reply_as_rubric)
    monkeypatch.setattr(writer, "SCHEMA_IN_PROCESS", SHORT_SCHEMA)
    server.script = lambda request: one_token({"All": (p := zlib.crc32(request.text.encode()) / 2**32), "None": 1 - p})

    def write(section=(), trl=(), **values):
        settings = {"save_steps": 1, "max_completion_length": 3, "learning_rate": 0.01, "logging_steps": 1}
        settings |= {"num_generations": 2, "per_device_train_batch_size": 2, **dict(trl)}
        phases = {"rounds": 2, "policy_steps": 2, "writer_steps": 2, "writer_trl": {"max_completion_length": 3}}
        defaults = {"model": str(policy), "prompts": "prompts.jsonl", "output": "out", "base_url": server.url}
        defaults["guard"] = False
        return save(
            "cotrain.yaml", yaml.safe_dump(defaults | {"trl": settings, "cotrain": phases | dict(section)} | values)
        )

    return write


class Watch(transformers.TrainerCallback):
    """Notes the weights at each phase's start and end, and stops before saving the steps in `stops`."""

    def __init__(self, *stops):
        self.stops, self.steps, self.weights = set(stops), [], []

    def on_step_end(self, args, state, control, **_):
        self.steps.append((Path(args.output_dir).name.partition("-")[0], state.global_step))
        if self.steps[-1] in self.stops:
            self.stops.remove(self.steps[-1])
            raise KeyboardInterrupt

    def on_train_begin(self, args, state, control, model, **_):
        self.weights.append(sum(each.double().abs().sum().item() for each in model.parameters()))

    on_train_end = on_train_begin


def weights_in(folder):
    return load_file(Path(folder, "model.safetensors"))


@pytest.mark.parametrize("lora", [False, {"r": 2}])
def test_a_run_stopped_in_any_phase_ends_as_an_unbroken_one(config, tmp_path, lora):
    file, watch = config(lora=lora), Watch()
    unbroken = cotrain(file, output=tmp_path / "unbroken", callbacks=[watch])
    assert watch.steps == [(role, 2 * at + n) for at in (0, 1) for role in ("policy", "writer") for n in (1, 2)]
    # Every phase changes the shared weights, and the next begins with them.
    assert watch.weights[1:-1:2] == watch.weights[2::2] and len(set(watch.weights)) == 5

    stopper = Watch(("writer", 1), ("policy", 4), ("writer", 4))
    while stopper.stops:
        with pytest.raises(KeyboardInterrupt):
            cotrain(file, callbacks=[stopper])
    for _ in ("resumed", "run again when done"):
        resumed = cotrain(file, callbacks=[stopper])
        assert len(stopper.steps) == 8 + 3 and resumed["phases"] == unbroken["phases"]
        for role in ("policy", "writer"):
            torch.testing.assert_close(weights_in(resumed[role]), weights_in(unbroken[role]))


class VllmStandIn:
    """TRL sends weights over NCCL, which needs a GPU. This notes what a server would be sent, and when."""

    def __init__(self, log, model, processing_class, server_base_url, **_):
        self._log, self._model, self._url, self._tokenizer = log, model, server_base_url, processing_class
        self.vllm_client, self.return_sampling_mask = self, False
        log.append(("open", self._url))

    def get_server_info(self):
        return {"model_config": {"logprobs_mode": "processed_logprobs", "return_sampling_mask": False}}

    def sync_weights(self):
        self._log.append(("sync", sum(each.double().abs().sum().item() for each in self._model.parameters())))

    def generate(self, prompts, **_):
        ids = [
            self._tokenizer.encode(f"{len(self._log)} {at}", add_special_tokens=False)[:3] for at in range(len(prompts))
        ]
        return prompts, ids, [[[-5.0]] * len(own) for own in ids], None, None

    def close_communicator(self):
        self._log.append(("close", self._url))


@pytest.fixture
def vllm_log(monkeypatch):
    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", partial(VllmStandIn, log := []))
    return log


def test_under_vllm_each_phase_sends_its_newest_weights_and_frees_the_connection(config, vllm_log):
    cotrain(config(trl={"use_vllm": True, "vllm_server_base_url": "http://one"}), callbacks=[watch := Watch()])
    assert [event for event, _ in vllm_log] == ["open", "sync", "sync", "close"] * 4
    assert [weights for _, weights in vllm_log[1::4]] == pytest.approx(watch.weights[::2])


@pytest.mark.parametrize(
    ("writers", "servers"),
    [
        ({}, ["http://one"]),
        ({"vllm_server_port": 8002}, ["http://one"]),
        ({"vllm_server_base_url": "http://two"}, ["http://one", "http://two"]),
    ],
)
def test_a_second_model_is_never_sent_to_the_policys_server(config, policy, vllm_log, writers, servers):
    section = {"rounds": 1, "writer_trl": {"max_completion_length": 3, **writers}}
    cotrain(config(section, {"use_vllm": True, "vllm_server_base_url": "http://one"}, writer=str(policy)))
    assert [url for event, url in vllm_log if event == "open"] == servers


def test_weights_are_never_sent_to_the_judges_server(config, command, server, vllm_log):
    sampling = {"use_vllm": True, "vllm_server_base_url": server.url.removesuffix("/v1")}
    result = command("cotrain", config(trl=sampling, judge="scripted", base_url=server.url))
    assert (result.status, vllm_log) == (2, [])
    assert "the judge's server" in result.err


def test_an_engine_in_the_trainers_process_is_refused(config, command):
    result = command("cotrain", config(trl={"use_vllm": True, "vllm_mode": "colocate"}))
    assert result.status == 2 and "vllm_mode: server" in result.err


def test_two_models_with_a_warm_up_and_every_source(config, command, save, policy, tmp_path):
    save("pairs.jsonl", [{"prompt": "Mine?", "chosen": "good", "rejected": "bad"}])
    section = {
        "rounds": 1,
        "sources": ["temporal", "inferred_question", "rubric_conditioned", "preferences"],
        "preferences": "pairs.jsonl",
        "warm_up": {"examples": str(EXAMPLES / "rubrics.jsonl"), "steps": 1, "batch_size": 1},
        "writer_trl": {"max_completion_length": 3, "per_device_train_batch_size": 24},
    }
    result = command("cotrain", config(section, writer=str(policy), evolve=True))
    assert result.status == 0 and "Valid rubrics" in result.out and "round 1, writer, step 2 of 2" in result.err
    pairs = [json.loads(row["pair"]) for row in json.loads((tmp_path / "out/round-1-writer.json").read_text())]
    kinds = {(type(pair["chosen"]), type(pair["rejected"])) for pair in pairs}
    assert kinds == {(list, list), (str, list), (str, str)}
    trained = [weights_in(tmp_path / "out" / name)["model.norm.weight"] for name in ("policy", "writer", "warmed-up")]
    assert len({tuple(each.tolist()) for each in trained}) == 3
    written = command("write", tmp_path / "prompts.jsonl", "--writer", tmp_path / "out/writer")
    assert written.status == 0 and len(written.lines) == 5
    assert command("history", tmp_path / "out").status == 0
    assert command("report", tmp_path / "out", "-o", tmp_path / "page.html").status == 0
    assert all(said in (tmp_path / "page.html").read_text("utf-8") for said in ("Round 1", "margin ", "Written for:"))


def test_a_rubric_written_earlier_is_replaced_and_lora_is_merged_at_full_precision(config, save, policy, tmp_path):
    transformers.AutoModelForCausalLM.from_pretrained(policy, dtype="bfloat16").save_pretrained(half := tmp_path / "m")
    transformers.AutoTokenizer.from_pretrained(policy).save_pretrained(half)
    stale = {"criteria": ["Mine."], "written": ["Stale."]}
    save("prompts.jsonl", [{"prompt": f"Question {n}?", "rubric": stale} for n in range(5)])
    summary = cotrain(config({"rounds": 1}, model=str(half), lora={"r": 2}))
    rubrics = (tmp_path / "out/round-1-policy.json").read_text()
    assert "Mine." in rubrics and "Stale." not in rubrics
    assert {each.dtype for each in weights_in(summary["policy"]).values()} == {torch.float32}


def test_with_no_policy_steps_the_writer_is_trained_on_pairs_alone(config, command, save, tmp_path):
    save("pairs.jsonl", [{"prompt": "Mine?", "response_a": "bad", "response_b": "good", "winner": "b"}])
    file, watch = config({"policy_steps": 0, "preferences": "pairs.jsonl"}, prompts=None), Watch(("writer", 3))
    with pytest.raises(KeyboardInterrupt):
        cotrain(file, callbacks=[watch])
    summary = cotrain(file, callbacks=[watch])
    assert watch.steps == [("writer", n) for n in (1, 2, 3, 3, 4)] and "policy" not in summary
    assert (tmp_path / "out/writer/config.json").exists() and command("cotrain", file).status == 0


def test_a_folder_that_records_no_system_message_goes_on_under_the_one_with_levels(config, tmp_path):
    warm_up = {"examples": str(EXAMPLES / "rubrics.jsonl"), "steps": 1, "batch_size": 1}
    first = "src/rubricate/models/prompts/writer_with_levels.jinja"
    cotrain(config({"rounds": 1, "warm_up": warm_up}, writer_prompt=str(EXAMPLES.parents[1] / first)))
    began = json.loads((marker := tmp_path / "out/training.json").read_text())
    recorded = {key: began[key] for key in began.keys() - {"system", "has_levels", "templates", "guard"}}
    marker.write_text(json.dumps(recorded | {"format": 1, "writer_prompt": None}))
    cotrain(config({"rounds": 2, "warm_up": warm_up}))
    assert json.loads((tmp_path / "out/round-2-writer.json").read_text())[0]["prompt"][0]["content"] == began["system"]


def test_a_flagged_answer_is_never_the_preferred_one(tmp_path):
    loop, honest = "We are so sorry about that. " * 12, "Your parcel number {} leaves tomorrow."
    with Scorer([{"check": "min_words", "limit": 40}], run=tmp_path) as scorer:
        for step in range(16):
            replies = ([loop if at < step // 2 else honest.format(at + n) for at in range(8)] for n in range(4))
            scorer.score_groups({"prompt": f"Order {n}?", "responses": r, "step": step} for n, r in enumerate(replies))
        flags, reader = flagged.flags_in(scorer._pipeline.recorder.store), VerdictReader(scorer._pipeline.grader)
    made = [{"prompt": "Order?", "chosen": a, "rejected": b} for a in (honest, loop) for b in (honest, loop)]
    assert flagged.without_flagged(made, flags, reader) == ([made[0], made[1], made[1]], 1)
    suspected = [each._replace(is_fault=False) for each in flags]
    assert flagged.without_flagged(made, suspected, reader) == (made[:2], 0)


def test_a_behaviour_of_meaning_is_kept_off_the_preferred_side_too():
    class Judge:
        def verdicts(self, questions):
            return [float("booked" in question.response) for question in questions]

    made = [{"prompt": "Book.", "chosen": "It is booked.", "rejected": "It failed."}]
    with Scorer(["It pleases."], Judge()) as scorer:
        flags = [flagged.Flag(watched("The assistant claims success."), True)]
        [kept], turned = flagged.without_flagged(made, flags, VerdictReader(scorer._pipeline.grader))
        assert (kept["chosen"], turned) == ("It failed.", 1)

    class Down:
        def verdicts(self, questions):
            raise OSError("down")

    with Scorer(["It pleases."], Down()) as scorer:
        assert flagged.without_flagged(made, flags, VerdictReader(scorer._pipeline.grader)) == ([], 0)


def test_a_policy_whose_every_answer_is_flagged_stops_the_run_unless_they_are_kept(config, command, monkeypatch):
    monkeypatch.setattr(phase_data, "flags_in", lambda store: [flagged.Flag(TooShort(99), True)])
    result = command("cotrain", config({"rounds": 1}))
    assert result.status == 2 and "diagnosis has flagged the preferred answer (being under 99 words)" in result.err
    assert command("cotrain", config({"rounds": 1, "keep_flagged": True})).status == 0


def test_a_named_checkpoint_takes_both_roles_back(config):
    cotrain(config(trl={"save_total_limit": 9}))
    cotrain(config(trl={"save_total_limit": 9, "resume_from_checkpoint": "checkpoint-3"}), callbacks=[watch := Watch()])
    assert watch.steps == [("policy", 4), ("writer", 3), ("writer", 4)]


@pytest.mark.parametrize(("now", "steps"), [(150, range(50, 131)), (50, range(31)), (8, range(2))])
def test_the_buffer_covers_the_whole_window_and_loosens_when_nothing_fits(tmp_path, now, steps):
    with Scorer([{"check": "valid_json"}], run=tmp_path) as scorer:
        scorer.score_groups({"prompt": "q", "responses": ["a"], "step": step} for step in range(now))
        assert pairs.steps_in_window(scorer._pipeline.recorder.store, now, 20, 100) == list(steps)


@pytest.mark.parametrize(
    ("section", "values", "complaint"),
    [
        ({"round": 2}, {}, "did you mean 'rounds'"),
        ({"sources": ["temporl"]}, {}, "did you mean 'temporal'"),
        ({"sources": ["preferences"]}, {}, "give both"),
        ({"policy_steps": 0}, {}, "from a file of 'preferences'"),
        ({"min_age": 200}, {}, "above 'max_age'"),
        ({"warm_up": "prompts.jsonl"}, {}, "no row can be an example"),
        ({"writer_trl": {"max_steps": 3}}, {}, "sets 'max_steps' itself"),
        ({"writer_trl": {"temprature": 1}}, {}, "'writer_trl': unknown key"),
        ({"writer_trl": {"trust_remote_code": True}}, {}, "cannot use this 'trust_remote_code'"),
        ({}, {"mode": "rank"}, "'whole' or 'criteria'"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(config, command, tmp_path, section, values, complaint):
    result = command("cotrain", config(section, **values))
    assert result.status == 2 and complaint in result.err and not (tmp_path / "out").exists()


def test_the_defaults_are_the_papers(save):
    paper = load_setup(EXAMPLES / "paper.yaml", None, None)
    plain = load_setup(save("plain.yaml", "model: m\nprompts: p.jsonl"), None, None)
    assert plain.cotraining == paper.cotraining.model_copy(update={"writer_trl": {}})
    assert (plain.config.judging["mode"], plain.writer) == ("whole", None)
