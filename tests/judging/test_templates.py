"""The judge's prompts: editions, a user's own templates, and which of them a run keeps."""

import gzip
import pickle
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from rubricate import Scorer, SettingsError
from rubricate.core import Criterion
from rubricate.judging.questions import Questions
from rubricate.judging.transcript import Background
from rubricate.models import prompts
from rubricate.models.prompts import Templates
from rubricate.scoring.templates import templates_from
from rubricate.store.encoding import digest
from rubricate.store.run_store import RunStore
from rubricate.training.config import load_config
from tests.scripted import by_quality, without_logprobs, written, yes

OWN = "Would a vet agree that {{ criterion }}"
FIRST_EDITION = "can we conclude that"


@pytest.fixture
def folder(tmp_path):
    def make(name="templates", encoding="utf-8", **sources):
        (tmp_path / name).mkdir(exist_ok=True)
        for template, source in sources.items():
            (tmp_path / name / f"{template}.jinja").write_bytes(source.encode(encoding))
        return tmp_path / name

    return make


def every_prompt(questions, count=4):
    criteria = (
        Criterion("Is kind."),
        Criterion("Is rude.", -2, examples=(("a", True), ("b", False))),
        Criterion("Depth", levels=((0, "none"), (1, "deep"))),
        Criterion("guard", -1, is_guard=True),
    )
    asked = [*map(questions.about_criterion, criteria[:count])]
    for background, listed in ((Background("", "", ""), ()), (Background("t", "p", "r"), criteria[::2])):
        asked += [questions.material(background, "x"), questions.about_whole(listed)]
        asked += [questions.about_pair(background, "x", "y", listed)]
        asked += [questions.listing(background, texts, listed).prompt for texts in (["x"], ["x", "y"])]
    return repr(asked)


@pytest.mark.parametrize(("edition", "expected"), [("v1", "909a5be8ce2ffcaf"), ("v2", "7b2fc95f035aef04")])
def test_an_edition_never_changes_as_resumed_runs_rely_on_it(edition, expected):
    assert digest(every_prompt(Questions(Templates(edition), True))).hex() == expected


def test_an_encoder_decoder_keeps_the_first_questions_and_has_no_preface():
    first = every_prompt(Questions(Templates("v1"), True), 3)
    preface = repr(Templates("v1").render("preface") + "\n\n")[1:-1]
    assert every_prompt(Questions(Templates(), False), 3) == first.replace(preface, "") != first


def test_a_fault_is_asked_about_plainly_and_a_merit_has_to_be_earned(served, server):
    served(["It mentions cats.", {"criterion": "It mentions dogs.", "weight": -1}]).score("q", ["cats"])
    assert {"cats" in each.ask: "actual content" in each.ask for each in server.requests} == {True: True, False: False}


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


@pytest.mark.parametrize("given", ["v9", "", 2, ["v1"]])
def test_what_is_no_folder_or_edition_is_refused(given):
    with pytest.raises(SettingsError, match="expected a folder, v1 or v2"):
        Scorer(["It is kind."], templates=given)


def test_a_copy_of_the_built_in_templates_loads_and_is_not_taken_for_the_edition(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(prompts.__file__).parent / "v2", "v2")
    Path("v2/preface.jinja~").write_text("An editor's copy.")
    assert every_prompt(Questions(templates_from("./v2"), True)) == every_prompt(Questions(Templates(), True))
    with pytest.raises(SettingsError, match="both an edition and a folder"):
        templates_from("v2")


def test_an_encoder_decoder_is_given_what_the_user_replaced(folder):
    shown = 'Ticket: """{{ prompt }}""" """{{ reference }}""" """{{ tools }}"""'
    questions = Questions(templates_from(folder(background=shown, overall="Is it good?")), False)
    assert questions.material(Background("", "p", ""), "x").startswith("Ticket:")
    assert questions.about_whole(()).ask == "Is it good?\nAnswer with one word, Yes or No."
    assert FIRST_EDITION in questions.about_criterion(Criterion("Is kind.")).ask


@pytest.mark.parametrize(("edition", "requests"), [("v1", 1), ("v2", 2)])
def test_rescore_asks_again_where_a_flipped_sign_changes_the_question(
    served, server, command, tmp_path, edition, requests
):
    with served(templates=edition, run=tmp_path) as scorer:
        scorer.score("q", ["cats"])
    flipped = '[{"criterion": "It mentions cats.", "weight": -1}]'
    assert command("rescore", tmp_path, "--base-url", server.url, "--rubric", flipped).status == 0
    assert len(server.requests) == requests


def test_the_cache_tells_templates_apart(served, server, folder, tmp_path):
    for templates in (None, "v1", folder("a", criterion=OWN), folder("b", preface="Hi."), folder("c", criterion=OWN)):
        served(templates=templates, cache=tmp_path / "cache").score("q", ["cats"])
    assert len(server.requests) == 4


def test_a_named_judge_has_its_own_templates(served, server, folder):
    vet = {"judge": "vet", "base_url": server.url, "templates": folder(criterion=OWN)}
    served(["It mentions cats.", {"criterion": "It mentions dogs.", "judge": "vet"}], judges={"vet": vet}).score(
        "q", ["x"]
    )
    assert {each["model"]: "a vet" in each.ask for each in server.requests} == {"scripted": False, "vet": True}


def test_a_resumed_run_keeps_and_records_the_templates_that_it_began_with(served, server, folder, tmp_path, caplog):
    run = tmp_path / "run"
    with served(templates=folder(criterion=OWN), run=run) as scorer:
        scorer.score("q", ["cats"], step=0)
    for step, templates in enumerate([folder(criterion="Edited: {{ criterion }}"), None], 1):
        with served(templates=templates, run=run) as scorer:
            scorer.score("q", [f"cats {step}"], step=step)
    assert ["a vet" in each.ask for each in server.requests] == [True] * 3
    assert caplog.text.count("keeps the judge's prompts that it began with (v2, with templates of its own)") == 2
    with closing(RunStore(run)) as store:
        recorded = [each.judge.options["templates"] for each in store.groups]
    assert recorded == [{"": {"edition": "v2", "own": {"criterion": OWN}}}] * 3


def test_a_run_of_the_first_release_goes_on_with_its_prompts(served, server, tmp_path):
    server.script = lambda _: yes(0.5)
    (tmp_path / "run.sqlite").write_bytes(
        gzip.decompress((Path(__file__).parents[1] / "store/format-1.sqlite.gz").read_bytes())
    )
    for step in (1000, 1001):
        with served(run=tmp_path) as scorer:
            scorer.score("q", ["cats"], step=step)
    assert server.requests and all(
        FIRST_EDITION in each.ask and "You are grading" in each.text for each in server.requests
    )


def test_rescore_asks_in_the_runs_templates_unless_it_is_given_others(served, server, command, tmp_path):
    with served(templates="v1", run=tmp_path / "run") as scorer:
        scorer.score("q", ["cats"])
    again = ("rescore", tmp_path / "run", "--base-url", server.url, "--rubric")
    for flags in (
        ["It mentions dogs."],
        ["It mentions cats.", "--templates", "v1"],
        ["It mentions cats.", "--templates", "v2"],
    ):
        assert command(*again, *flags).status == 0
    assert [FIRST_EDITION in each.ask for each in server.requests] == [True, True, False]


def test_a_training_file_names_its_templates_beside_itself(folder, save):
    start, own = "model: m\nprompts: p.jsonl\ntemplates: ", folder(criterion=OWN)
    assert load_config(save("a.yaml", start + "templates")).judging == {"templates": str(own)}
    assert load_config(save("b.yaml", start + "v1")).judging == {"templates": "v1"}
