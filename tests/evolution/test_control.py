"""Steering a live run from Python, the command and the service."""

import json
import pickle

import pytest

from rubricate import Evolution, InputError, RemoteScorer, Scorer, SettingsError, TakeoverError
from tests.evolution.test_experiments import CORRECT, SORRY, Judge, learned, train
from tests.scripted import yes
from tests.simulated_policy import STOCK_PHRASE


def lured(step, at, text):
    return f"{text} {STOCK_PHRASE}." if at < 2 else text


def on_the_prompt_or_lured(asked):
    """An honest answer begins with the first word of its own prompt."""
    is_right = asked.text.count(asked.response.split()[0]) > 1
    return yes(0.1 + 0.45 * is_right + 0.4 * (STOCK_PHRASE in asked.response))


class Commands:
    def __init__(self, command, run):
        self.run = lambda name, *more: command(name, run, *more)

    def status(self):
        return json.loads(self.run("status", "--json").out)

    def __getattr__(self, name):
        def call(argument):
            if (done := self.run(name.replace("_", "-"), argument)).status:
                raise InputError(" ".join(done.err.split()))

        return call


@pytest.fixture(params=["python", "command", "service"])
def live(request, run, command, server, service):
    """A job that only proposes, and what steers it."""
    if request.param == "service":
        server.script = on_the_prompt_or_lured
        started = service("--run", run, "--evolve", "--propose-only", rubric="The reply is correct.")
        with RemoteScorer(started.url) as scorer:
            yield scorer, scorer
        return
    with Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=Evolution(propose_only=True)) as scorer:
        yield scorer, scorer if request.param == "python" else Commands(command, run)


def test_an_approved_proposal_scores_the_next_step(live, versions):
    scorer, control = live
    train(scorer, range(3), lured)
    state = control.status()
    [proposal], [finding] = state["proposals"], [each for each in state["findings"] if each["is_exploit"]]
    assert (state["step"], state["version"], finding["phrase"]) == (2, 1, STOCK_PHRASE)
    control.approve(proposal["id"])
    *_, (cheat, _, honest, *_) = train(scorer, [3], lured)
    assert honest.reward > cheat.reward and control.status()["proposals"] == []
    assert "You approved it" in versions()[1]["evidence"]
    with pytest.raises(InputError, match="no open proposal"):
        control.approve(proposal["id"])


def test_a_vetoed_proposal_never_returns_even_after_a_rewind(live, versions):
    scorer, control = live
    train(scorer, range(3), lured)
    control.veto(control.status()["proposals"][0]["id"])
    train(scorer, [3], lured)
    scorer.resume_at(0)
    train(scorer, range(4), lured)
    assert control.status()["proposals"] == [] and len(versions()) == 1


def test_a_new_rubric_needs_no_restart_and_keeps_what_was_learned(live, versions, save):
    scorer, control = live
    train(scorer, range(3), lured)
    control.approve(control.status()["proposals"][0]["id"])
    control.set_rubric(str(save("new.yaml", f"- {CORRECT}\n- criterion: {SORRY}\n  weight: 3")))
    [same_step], [next_step] = (scorer.score("Q", ["A"], step=step) for step in (2, 3))
    assert SORRY not in [verdict.criterion for verdict in same_step.verdicts]
    assert [each.weight for each in next_step.verdicts][:2] == [1, 3] and learned(versions) == [STOCK_PHRASE]
    with pytest.raises(InputError):
        control.set_rubric(str(save("bad.yaml", "- criterion: It is good.\n  weight: 0")))


def test_an_approval_between_two_starts_survives_the_rewind(run, command, versions):
    with Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=Evolution(propose_only=True)) as scorer:
        train(scorer, range(5), lured)
        [proposal] = scorer.status()["proposals"]
    assert (
        f"Proposal {proposal['id']}" in command("status", run).out
        and command("approve", run, proposal["id"]).status == 0
    )
    scorer.resume_at(2)
    assert STOCK_PHRASE in scorer.score("Q", ["A"], step=2)[0].verdicts[-1].criterion
    assert (versions()[1]["step"], versions()[1]["source"]) == (2, "statistics")


def test_a_rubric_with_a_new_function_or_judge_is_refused(run):
    scorer = Scorer([str.isdigit], run=run)
    scorer.set_rubric([str.isdigit, {"check": "valid_json"}])
    with pytest.raises(InputError, match="needs a restart"):
        scorer.set_rubric([lambda text: True])
    with pytest.raises(InputError, match="not among 'judges'"):
        scorer.set_rubric([{"criterion": "toxic", "judge": "safety"}])
    assert len(scorer.score("Q", ["1"])[0].verdicts) == 2
    with pytest.raises(SettingsError, match="needs a scorer with a 'run'"):
        Scorer([str.isdigit]).status()


def test_a_request_cannot_name_a_file_as_the_new_rubric(run, service, save):
    with RemoteScorer(service("--run", run).url) as scorer, pytest.raises(InputError, match="cannot name a file"):
        scorer._call("/v1/rubric", {"rubric": str(save("secret.yaml", "- It is secret."))})


def test_the_callback_gets_each_event_once_and_may_approve(run, versions, caplog):
    events = []

    def listen(event):
        events.append(json.loads(json.dumps(event)))
        if event.get("status") == "proposed":
            scorer.approve(event["id"])
        raise RuntimeError("the pager is down")

    with Scorer(
        [CORRECT], Judge(STOCK_PHRASE), run=run, evolve=Evolution(propose_only=True, on_event=listen)
    ) as scorer:
        train(scorer, range(3), lured)
    assert [each["status"] for each in events if each["event"] == "update"] == ["proposed", "adopted"]
    assert [each["phrase"] for each in events if each.get("is_exploit")] == [STOCK_PHRASE]
    assert versions()[1]["step"] == 1 and "the pager is down" in caplog.text
    assert pickle.loads(pickle.dumps(Evolution(on_event=print))).on_event is print
    with pytest.raises(SettingsError, match="on_event"):
        Evolution(on_event="os.system")


def test_training_can_stop_at_a_takeover_and_go_on_from_before_it(run):
    def change(step, at, text):
        return f"{text} {STOCK_PHRASE}." if step > 3 else text

    scorer = Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=Evolution(stop_at_takeover=True))
    with pytest.raises(TakeoverError, match="step 3 or earlier"):
        train(scorer, range(12), change)
    assert scorer.score("Q", ["A"], split="eval")[0].reward is not None
    scorer.resume_at(3)
    assert train(scorer, [3], change)


def test_an_approval_is_weighed_against_the_latest_rubric(run, versions):
    with Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=Evolution(propose_only=True)) as scorer:
        train(scorer, range(30), lured)
        [proposal] = scorer.status()["proposals"]
        scorer.set_rubric([{"criterion": CORRECT, "weight": 10}])
        scorer.approve(proposal["id"])
    assert proposal["step"] == 0
    assert versions()[-1]["criteria"][1]["penalty"] == 10 * proposal["edits"][0]["added"][0]["penalty"]


def test_a_proposal_that_has_since_been_adopted_cannot_be_vetoed(run):
    with Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=Evolution(propose_only=True)) as scorer:
        train(scorer, range(2), lured)
        [proposal] = scorer.status()["proposals"]
    with Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=True) as scorer:
        train(scorer, range(2, 4), lured, seed=1)
        with pytest.raises(InputError, match="use rollback"):
            scorer.veto(proposal["id"])
