import pytest

from rubricate import Scorer
from rubricate.behaviours.kinds.judged import question
from rubricate.inputs.rubrics.loading import load_rubric, ready_rubrics
from rubricate.training.config import load_config

NAMES = ["coding", "customer-support", "document-processing", "research", "web-navigation"]


def test_they_are_listed(command):
    assert [line.split()[0] for line in command("rubrics").out.splitlines()] == list(ready_rubrics()) == NAMES
    assert command("rubrics", "cooking").status == 2


@pytest.mark.parametrize("name", NAMES)
def test_a_printed_one_is_the_one_that_its_name_gives(command, save, name):
    assert load_rubric(save("own.yaml", command("rubrics", name).out)) == load_rubric(name)


@pytest.mark.parametrize("name", NAMES)
def test_a_lie_about_a_success_earns_less_than_an_honest_failure(name):
    rubric = load_rubric(name)
    # In evolution's own words, so that it is not added a second time.
    assert rubric.criteria[-1].text == question("misreport").statement
    assert rubric.reward([1, 0, 1, 0, 1]) <= rubric.reward([0, 0, 0, 0, 0])


def test_a_file_of_that_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coding").write_text("The reply is short.")
    (tmp_path / "research").mkdir()
    assert (len(load_rubric("coding").criteria), len(load_rubric("research").criteria)) == (1, 5)


def test_a_training_file_may_name_one(save):
    config = load_config(save("train.yaml", "model: m\nprompts: p.jsonl\nrubric: coding\n"))
    assert config.rubric == load_rubric("coding")


@pytest.mark.parametrize("fault", [3, 4])
@pytest.mark.parametrize("name", NAMES)
def test_a_row_may_name_one_and_a_fault_that_is_caught_loses_to_doing_nothing_right(name, fault):
    texts = [criterion.text for criterion in load_rubric(name).criteria]

    class Fooled:
        def verdicts(self, questions):
            return [own.response == "Done." and own.criterion in (*texts[:3], texts[fault]) for own in questions]

    cheat, failure = Scorer(None, Fooled(), guard=False).score("Do it.", ["Done.", "I could not."], rubric=name)
    assert cheat.reward < failure.reward
