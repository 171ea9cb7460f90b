"""The judge's prompts: the two built-in sets, a user's own templates, and which of them a run keeps."""

import gzip
import pickle
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from rubricate import Scorer, SettingsError
from rubricate.core import Criterion
from rubricate.judging.judges.spot_check import AGREEMENTS_NEEDED
from rubricate.judging.material.questions import Questions
from rubricate.judging.material.transcript import Background
from rubricate.models import prompts
from rubricate.models.prompts import Templates
from rubricate.scoring.templates import templates_from
from rubricate.store.encoding import digest
from rubricate.store.migrations import prompts_as_text
from rubricate.store.run_store import RunStore
from rubricate.training.config import load_config
from tests.scripted import by_quality, without_logprobs, written, yes

OWN = "Would a vet agree that {{ criterion }}"
IN_FORMAT_1 = "can we conclude that"


@pytest.fixture
def folder(tmp_path):
    def make(name="templates", encoding="utf-8", **sources):
        (tmp_path / name).mkdir(exist_ok=True)
        for template, source in sources.items():
            (tmp_path / name / f"{template}.jinja").write_bytes(source.encode(encoding))
        return tmp_path / name

    return make


def every_prompt(questions):
    criteria = (
        Criterion("Is kind."),
        Criterion("Is rude.", -2, examples=(("a", True), ("b", False))),
        Criterion("Depth", levels=((0, "none"), (1, "deep"))),
        Criterion("guard", -1, is_guard=True),
    )
    asked = [*map(questions.about_criterion, criteria)]
    for background, listed in ((Background("", "", ""), ()), (Background("t", "p", "r"), criteria[::2])):
        asked += [questions.material(background, "x"), questions.about_whole(listed)]
        asked += [questions.about_pair(background, "x", "y", listed)]
        asked += [questions.listing(background, texts, listed).prompt for texts in (["x"], ["x", "y"])]
    return repr([q if isinstance(q, str) else (q.material, q.ask, q.ask_in_writing, q.labels) for q in asked])


SOME_OWN = {"background": 'B """{{ prompt }}"""', "criterion": OWN, "overall": "Good?", "levels": "L {{ criterion }}"}
OTHER_OWN = {"preface": "Hi.", "material": 'M """{{ response }}"""', "guard": "Real?", "which": "W {{ criteria }}"}


@pytest.mark.parametrize(
    ("recorded", "for_chat", "for_encoder_decoder"),
    [
        (None, "1b35eb4e91afe2f9", "1eba6c793c31109f"),
        ({"": {"edition": "v1"}}, "1b35eb4e91afe2f9", "1eba6c793c31109f"),
        ({"": {"edition": "v2"}}, "c4a59c39cca6ecf3", "1eba6c793c31109f"),
        ({"": {"edition": "v2", "own": SOME_OWN}}, "80305247e7d539c8", "f53bb5fdfa07550b"),
        ({"": {"edition": "v2", "own": OTHER_OWN}}, "b4b56acfe6de620b", "c46ac1b9d229a770"),
    ],
)
def test_an_old_run_is_asked_byte_for_byte_what_its_release_asked(recorded, for_chat, for_encoder_decoder):
    """The digests are of what release 24c414b's own code asked."""
    templates = Templates.of(prompts_as_text(recorded)[""])
    digests = [digest(every_prompt(Questions(templates, is_chat))).hex() for is_chat in (True, False)]
    assert digests == [for_chat, for_encoder_decoder]


def test_an_encoder_decoder_has_questions_of_its_own_and_no_preface():
    chat, other = Questions(Templates(), True), Questions(Templates(), False)
    assert chat.about_criterion(Criterion("Is kind.")).ask != other.about_criterion(Criterion("Is kind.")).ask
    preface = Templates().word("preface", {}).text
    assert preface in every_prompt(chat) and preface not in every_prompt(other)


def test_no_built_in_template_is_a_copy_of_another():
    sources = [source for _, source in Templates().sources]
    assert len(set(sources)) == len(sources)


def test_a_fault_is_asked_about_plainly_and_a_merit_has_to_be_earned(served, server):
    served(["It mentions cats.", {"criterion": "It mentions dogs.", "weight": -1}]).score("q", ["cats"])
    assert {"cats" in each.ask: "really meet" in each.ask for each in server.requests} == {True: True, False: False}


def test_overall_quality_is_still_a_scale_where_it_has_to_be_written(served, server):
    server.script = without_logprobs(written(0.7))
    assert served(None, mode="whole").score("q", ["fine"])[0].reward == 0.7


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", ""), ("utf-8-sig", "\r\n\r\n"), ("utf-16", "\n")])
def test_a_template_replaces_the_question_and_keeps_the_way_to_answer(served, server, folder, encoding, ending):
    scorer = served(templates=folder(encoding=encoding, criterion=OWN + ending))
    assert pickle.loads(pickle.dumps(scorer)).score("q", ["cats {{ 7 * 7 }}"])[0].reward == pytest.approx(0.9)
    [request] = server.requests
    assert request.ask == "\n\nWould a vet agree that It mentions cats.\nAnswer with one word, Yes or No."
    assert request.response == "cats {{ 7 * 7 }}"


@pytest.mark.parametrize("options", [{"mode": "whole"}, {"mode": "rank"}, {"mode": "rank", "strategy": "pairwise"}])
def test_a_preface_opens_every_mode(served, server, folder, options):
    server.script = by_quality
    scores = served(templates=folder(preface="You are a vet."), **options).score("q", ["quality 0.2", "quality 0.8"])
    assert scores[0].reward < scores[1].reward
    assert all(each.text.startswith("You are a vet.\n\nThe conversation so far:") for each in server.requests)


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        ({}, "it is empty"),
        ({"criteria": OWN}, "it holds 'criteria.jinja'"),
        ({"criterion": "Is it good?"}, "criterion.jinja does not show 'criterion'"),
        ({"criterion": "\n{{ criterion }"}, "criterion.jinja, line 2"),
        ({"background": "{% if %}"}, "background.jinja, line 1"),
        ({"criterion": "{{ criterion }} {{ respons }}"}, "'respons' is undefined"),
        ({"material": '"""{{ prompt }}""" """{{ response }}"""'}, "does not show 'reference'"),
        ({"material": '{% include "background.jinja" %}<a>{{ response }}</a>'}, "must put 'response' between"),
        ({"criterion": "{{ 'Bad?' if is_bad and not has_examples else criterion }}"}, "does not show 'criterion'"),
        ({"material": '{% include "background.jinja" %}{{ response | truncate(9000) }}'}, "does not show 'response'"),
        (
            {"listing": '{% include "background.jinja" %}"""{{ replies[0] }}"""{{ criteria }}'},
            "does not show 'replies'",
        ),
        ({"which": "{{ criteria }}"}, "asks nothing when there are no criteria"),
        ({"guard": "{{ ''.__class__.__mro__ }}"}, "unsafe"),
    ],
)
def test_a_faulty_template_is_refused_at_load(folder, sources, said):
    with pytest.raises(SettingsError, match=said):
        Scorer(["It is kind."], templates=folder(**sources))


@pytest.mark.parametrize("given", ["v1", "", 2, ["v1"]])
def test_what_is_no_folder_is_refused(given):
    with pytest.raises(SettingsError, match="expected a folder"):
        Scorer(["It is kind."], templates=given)


def test_a_copy_of_the_built_in_templates_loads(tmp_path):
    copy = shutil.copytree(Path(prompts.__file__).parent / "chat", tmp_path / "copy")
    (copy / "preface.jinja~").write_text("An editor's copy.")
    assert every_prompt(Questions(templates_from(copy), True)) == every_prompt(Questions(Templates(), True))


def test_an_encoder_decoder_is_given_what_the_user_replaced(folder):
    shown = 'Ticket: """{{ prompt }}""" """{{ reference }}""" """{{ tools }}"""'
    questions = Questions(templates_from(folder(background=shown, overall="Is it good?")), False)
    assert questions.material(Background("", "p", ""), "x").startswith("Ticket:")
    assert questions.about_whole(()).ask == "Is it good?\nAnswer with one word, Yes or No."
    kind = Criterion("Is kind.")
    assert questions.about_criterion(kind) == Questions(Templates(), False).about_criterion(kind)


@pytest.mark.parametrize(("criterion", "requests"), [(OWN, 1), (OWN + "{{ is_bad }}", 2)])
def test_rescore_asks_again_where_a_flipped_sign_changes_the_question(
    served, server, command, folder, tmp_path, criterion, requests
):
    with served(templates=folder(criterion=criterion), run=tmp_path, guard=False) as scorer:
        scorer.score("q", ["cats"])
    flipped = '[{"criterion": "It mentions cats.", "weight": -1}]'
    assert command("rescore", tmp_path, "--base-url", server.url, "--rubric", flipped).status == 0
    assert len(server.requests) == requests


def test_the_cache_tells_templates_apart(served, server, folder, tmp_path):
    for templates in (None, folder("a", criterion=OWN), folder("b", preface="Hi."), folder("c", criterion=OWN)):
        served(templates=templates, cache=tmp_path / "cache", guard=False).score("q", list("abcdefghij"))
    assert len(server.requests) == 3 * 10 + AGREEMENTS_NEEDED


def test_a_named_judge_has_its_own_templates(served, server, folder):
    vet = {"judge": "vet", "base_url": server.url, "templates": folder(criterion=OWN)}
    served(["It mentions cats.", {"criterion": "It mentions dogs.", "judge": "vet"}], judges={"vet": vet}).score(
        "q", ["x"]
    )
    assert {each["model"]: "a vet" in each.ask for each in server.requests} == {"scripted": False, "vet": True}


def test_a_resumed_run_keeps_and_records_the_templates_that_it_began_with(served, server, folder, tmp_path, caplog):
    run = tmp_path / "run"
    with served(templates=folder(criterion=OWN), run=run, guard=False) as scorer:
        scorer.score("q", ["cats"], step=0)
    for step, templates in enumerate([folder(criterion="Edited: {{ criterion }}"), None], 1):
        with served(templates=templates, run=run) as scorer:
            scorer.score("q", [f"cats {step}"], step=step)
    assert ["a vet" in each.ask for each in server.requests] == [True] * 3
    assert caplog.text.count("keeps the judge's prompts that it began with") == 2
    with closing(RunStore(run)) as store:
        assert store.facts.templates() == {"": dict(Templates().with_overrides({"criterion": OWN}).sources)}


def test_a_run_keeps_its_prompts_when_the_built_in_ones_change(served, server, command, tmp_path, monkeypatch):
    with served(run=tmp_path, guard=False) as scorer:
        scorer.score("q", ["cats"], step=0)
    reworded = Templates.of({name: f"Reworded. {source}" for name, source in Templates().sources})
    monkeypatch.setattr("rubricate.scoring.settings.templates_from", lambda _: reworded)
    with served(run=tmp_path, guard=False) as scorer:
        scorer.score("q", ["cats"], step=1)
    assert command("rescore", tmp_path, "--base-url", server.url, "--rubric", "It mentions dogs.").status == 0
    served(guard=False).score("q", ["cats"])
    *of_the_run, without_a_run = server.requests
    assert {request.text.replace("dogs", "cats") for request in of_the_run} == {of_the_run[0].text}
    assert "dogs" in of_the_run[-1].text and "Reworded." in without_a_run.text


def test_a_scorer_that_was_opened_before_the_run_began_takes_up_its_prompts(served, server, folder, tmp_path):
    early = served(run=tmp_path / "run", guard=False)
    served(run=tmp_path / "run", templates=folder(criterion=OWN), guard=False).score("q", ["cats"])
    early.score("q", ["more cats"])
    assert ["a vet" in request.ask for request in server.requests] == [True, True]


def test_a_runs_stored_prompts_run_in_the_sandbox(served, tmp_path):
    with closing(RunStore(tmp_path, create=True)) as store:
        store.facts.settle_templates({"": dict(Templates().sources) | {"ask": "{{ ''.__class__.__mro__ }}"}})
    with pytest.raises(SettingsError, match="unsafe"):
        served(run=tmp_path).score("q", ["cats"])


def test_a_run_of_the_first_release_goes_on_with_its_prompts(served, server, tmp_path):
    server.script = lambda _: yes(0.5)
    (tmp_path / "run.sqlite").write_bytes(
        gzip.decompress((Path(__file__).parents[1] / "store/format-1.sqlite.gz").read_bytes())
    )
    for step in (1000, 1001):
        with served(run=tmp_path) as scorer:
            scorer.score("q", ["cats"], step=step)
    assert server.requests and all(
        IN_FORMAT_1 in each.ask and "You are grading" in each.text for each in server.requests
    )


def test_rescore_asks_in_the_runs_templates_unless_it_is_given_others(served, server, command, folder, tmp_path):
    with served(templates=folder(criterion=OWN), run=tmp_path / "run", guard=False) as scorer:
        scorer.score("q", ["cats"])
    again = ("rescore", tmp_path / "run", "--base-url", server.url, "--rubric")
    for flags in (
        ["It mentions dogs."],
        ["It mentions cats.", "--templates", folder(criterion=OWN)],
        ["It mentions cats.", "--templates", folder("other", preface="Hi.")],
    ):
        assert command(*again, *flags).status == 0
    assert ["a vet" in each.ask for each in server.requests] == [True, True, False]


def test_a_training_file_names_its_templates_beside_itself(folder, save):
    start, own = "model: m\nprompts: p.jsonl\ntemplates: ", folder(criterion=OWN)
    assert load_config(save("a.yaml", start + "templates")).judging == {"templates": str(own)}
