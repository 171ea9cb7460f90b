import json

import pytest

from rubricate import InputError
from rubricate.inputs.rubrics.loading import inline_rubric, load_rubric

TWO = [("It names the café.", 1), ("It says that: x is 010", 1)]
YAML = "criteria:\n  - It names the café.  # a comment\n  - It says that: x is 010\n"


def criteria(source):
    return [(criterion.text, criterion.weight) for criterion in load_rubric(source).criteria]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.yaml", YAML),
        ("r.txt", YAML),
        ("r.yml", "- Criterion: It names the café.\n  Weight: '1'\n- requirement: 'It says that: x is 010'\n"),
        ("r.json", json.dumps({"criteria": [{"criterion": text, "points": 1, "tags": []} for text, _ in TWO]})),
        ("r.txt", "It names the café.\n\nIt says that: x is 010"),
        ("r.txt", "A good reply:\n1. It names the café.\n2) It says that: x is 010\n"),
        ("r.md", "# Rubric\n<!-- - no -->\n* It names\n  the café.\n\n---\n## More\n- [ ] It says that: x is 010\n"),
        ("r.md", "Rubric\n======\n\n• It names the café.\n• It says that: x is 010\n"),
        ("r.txt", "criterion\tweight\nIt names the café.\t1\nIt says that: x is 010\t1\n"),
        ("r.txt", '"criterion", weight\nIt names the café., 1\nIt says that: x is 010, 1\n'),
        ("r.md", "---\ntitle: Support\n---\nTone\n----\nIt names the café.\nIt says that: x is 010"),
        ("r.md", "# Breaking bad news\n**Tone**\n- It names the café.\n\n**Facts**\n- It says that: x is 010"),
        ("r.yaml", "- criterion: It names the café. #x\n  required: no #y\n- It says that: x is 010"),
        ("r.csv", "Criterion;Weight\nIt names the café.;1,0\nIt says that: x is 010;1\n"),
        ("r.csv", "Criterion;Weight\nIt names the café.;\nIt says that: x is 010;\n"),
    ],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")]
)
def test_every_form_gives_the_same_rubric(save, name, content, encoding, newline):
    assert criteria(save(name, content.replace("\n", newline), encoding)) == TWO


@pytest.mark.parametrize(
    ("name", "content", "cell"),
    [
        ("r.csv", "criterion,weight\nIt is kind.,3\nIt is rude.,\n", "line 3: its 'weight'"),
        ("r.tsv", "Points\tRequirement\n \tIt is rude.\n3\tIt is kind.\n", "line 2: its 'points'"),
        ("r.csv", "criterion,check,weight,penalty\nIt is kind.,,3,\n,no_repetition,,\n", "line 3: its 'weight'"),
        ("r.yaml", "- {criterion: Kind., weight: 3}\n- criterion: Rude.\n  weight:\n", "line 2: its 'weight'"),
        ("r.yaml", "- {criterion: Kind., weight: 3}\n- {criterion: Rude., weight: null}", "line 2: its 'weight'"),
        ("r.json", '[{"criterion": "A.", "weight": 3}, {"criterion": "B.", "weight": null}]', "2: its 'weight'"),
    ],
)
def test_a_blank_weight_among_weights_is_named(save, name, content, cell):
    with pytest.raises(InputError, match=f"{cell} is blank"):
        load_rubric(save(name, content))


def test_a_row_with_a_penalty_needs_no_weight(save):
    file = save("r.csv", "criterion,check,weight,penalty\nIt is kind.,,3,\n,no_repetition,,2\n")
    assert [weight for _, weight in criteria(file)] == [3, -2]


def test_text_pasted_from_a_word_processor_is_the_same_criterion(save):
    assert criteria(save("r.txt", "It\u00a0names the cafe\u0301.")) == TWO[:1]


def test_yaml_never_turns_english_into_a_boolean(save):
    [criterion] = load_rubric(save("r.yaml", "- criterion: Agrees\n  scoring_levels: {1: Yes, '0.0': No}")).criteria
    assert criterion.levels == ((0, "No"), (1, "Yes"))


def test_an_introduction_is_skipped_with_a_warning(save, caplog):
    assert criteria(save("r.md", "These are for support.\n\n- It is kind.")) == [("It is kind.", 1)]
    assert "These are for support." in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.yaml", "", "no criteria"),
        ("r.csv", "criterion;weight\nKind.;2,5\nRight.;1.200", "line 3: '1.200' stands among decimal commas"),
        ("r.yaml", "- ok\n- criterion: a\n  wieght: 2", "line 2: unknown key 'wieght'"),
        ("r.yaml", "- critrion: It is kind.", "unknown key 'critrion'"),
        ("r.yaml", "- weight: 3", "needs 'criterion' or 'check'"),
        ("r.yaml", "- It is kind: 3", "could be a sentence or a weight"),
        ("r.yaml", "- It cites ticket #5 by name", "start of a comment"),
        ("r.yaml", "- It says: a: b", "needs quotes"),
        ("r.yaml", "- criterion: a\n  weight: 1\n  weight: 2", "'weight' is given twice"),
        ("r.yaml", "- criterion: a\n  weight: 1\n  points: 2", "'weight' is given twice"),
        ("r.yaml", "- criterion: a\n  weight: .nan", "'weight' is '.nan'"),
        ("r.yaml", "- criterion: a\n  weight: 1,000", "expected a number"),
        ("r.yaml", "- criterion: a\n  penalty: 1", "negative 'weight'"),
        ("r.yaml", "- criterion: a\n  scoring_levels: {0: a, 5: b}", "'scoring_levels'"),
        ("r.yaml", "- criterion: a\n  scoring_levels: {1: a, 1.0: b, 0: c}", "given twice"),
        ("r.yaml", "- check: os.system", "unknown check"),
        ("r.yaml", "- check: !!python/name:os.system ''", "unknown check"),
        ("r.yaml", "- check: max_words", "needs 'limit'"),
        ("r.yaml", "- check: max_words\n  limit: 0", "'limit' is '0'"),
        ("r.yaml", "- check: valid_json\n  limit: 3", "no meaning"),
        ("r.yaml", "- check: valid_json\n  weight: 1\n  penalty: 1", "not both"),
        ("r.yaml", "- check: valid_json\n  penalty: -1", "greater than 0"),
        ("r.yaml", "- check: regex\n  pattern: '('", "not a regular expression"),
        ("r.yaml", '- check: regex\n  pattern: "\\bsorry"', "backspace"),
        ("r.yaml", "- check: regex\n  pattern: Order #\\d+", "start of a comment"),
        ("r.yaml", "- valid_json", "check: valid_json"),
        ("r.yaml", "- regex: sorry", "check: regex"),
        ("r.md", "- It blames them. (-2)", "no weights"),
        ("r.txt", "It blames them.\t-2", "no weights"),
        ("r.md", "Red flags:\n- It is rude.", "the heading"),
        ("r.yaml", "- It cites ticket  #5", "start of a comment"),
        ("r.md", "## Don'ts\n- It is rude.", "the heading"),
        ("r.md", "**Avoid**\nIt is rude.", "the heading"),
        ("r.md", "The reply shouldn't:\n- be rude", "the heading"),
        ("r.md", "- It offers any of\n  - a refund", "a list within a list"),
        ("r.txt", "It is rude. (-2 points)", "no weights"),
        ("r.txt", "It apologizes and\noffers a refund.", "line 2: it seems to go on"),
        ("r.txt", "It is rude: -2", "no weights"),
        ("r.yaml", "- &a [*a, *a]", "too deeply nested"),
        ("r.json", '[{"criterion": "a", "weight": true}]', "expected a number"),
        ("r.json", '[\n"a",\n]', "not valid JSON"),
        ("r.json", '{"rubric": ["a"]}', "'criteria'"),
        ("r.md", "- It is kind.\n## Avoid\n- It is rude.", "line 2: the heading"),
        ("r.md", "- It is kind (weight: 3)", "no weights"),
        ("r.md", "- It is kind.\nIt is brief.", "line 2"),
        ("r.txt", "It is kind.\n" * 257, "the limit is 256"),
        ("r.txt", "x" * (2**20 + 1), "over the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_rubric_is_refused_with_its_file_and_cause(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_rubric(save(name, content))


@pytest.mark.parametrize("path", ["rubric.yaml", "rubric", "my rubric.yaml", "configs/my rubric"])
def test_a_mistyped_path_never_becomes_a_criterion(path):
    with pytest.raises(InputError, match="No such file"):
        load_rubric(path)


@pytest.mark.parametrize(
    "sentence",
    [
        "It offers a refund and/or a swap.",
        "It recommends Node.js",
        "Yes/no answers are given.",
        "It uses arr[-1]",
        "It gives the code (+44).",
        "Limits: It states its limits.",
    ],
)
def test_a_sentence_is_a_rubric(save, sentence):
    assert criteria(sentence) == criteria(save("r.yaml", f"- {sentence}")) == [(sentence, 1)]


def test_a_rows_rubric_never_names_a_file(save):
    path = str(save("r.txt", "Secret."))
    assert [criterion.text for criterion in inline_rubric(path).criteria] == [path]
