import csv
import io
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rubricate import InputError, SettingsError
from rubricate.inputs.formats import read_records
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.inputs.rubrics.loading import inline_rubric

PAIRS = [("Où; est?", 'Café, "ici"\n€5 – voilà'), ("Où; est?", "007")]
ROWS = [{"prompt": prompt, "response": response} for prompt, response in PAIRS]
GOOD = '{"prompt": "q", "response": "a"}\n'


def groups(path, *mappings):
    return [placed.group for placed in RolloutFile(path, mappings, lambda group: None)]


def pairs(path, *mappings):
    return [[(r.prompt[-1].text, r.text) for r in group.rollouts] for group in groups(path, *mappings)]


def table(separator=",", header=("prompt", "response"), rows=PAIRS):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.csv", table()),
        ("r.csv", table(";")),
        ("r.txt", table("\t")),
        ("r.csv", table(header=(" Prompt", "COMPLETION "))),
        ("r.csv", table(rows=[(), PAIRS[0], ("", ""), PAIRS[1], ()])),
        ("r.csv", "Export, by prompt; March\r\n\r\n" + table(";")),
        ("r.csv", "[2025-01-03] run 7\r\n" + table()),
        ("r.csv", "sep=;\r\n" + table(";")),
        ("r.csv", table(rows=PAIRS[:1]) + table(rows=PAIRS[1:])),
        ("r.csv", table(header=("", "prompt", "response", ""), rows=[(1, *pair, "") for pair in PAIRS])),
    ],
    ids=lambda value: value[:25],
)
def test_tables_as_people_save_them(save, name, content, encoding):
    assert pairs(save(name, content, encoding)) == [PAIRS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({"Prompt": PAIRS[0][0], "Responses": [response for _, response in PAIRS]}),
    ],
    ids=range(5),
)
def test_json_as_people_save_it(save, content, encoding):
    assert pairs(save("r.jsonl", content, encoding)) == [PAIRS]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r"), min_size=1).filter(lambda t: t[0] != " "))
def test_valid_utf8_is_never_read_as_anything_else(save, text):
    [record] = read_records(save("r.csv", table(rows=[("q", text)])), Layout().headers)
    assert record.row["response"] == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "odd", ["\0" * 50, "\x1b$B", "Ã©ðŸ˜€", "\x01\x02" * 99, "# coding: cp1252", "£20", "😀" * 2000], ids=range(7)
)
def test_a_models_odd_output_does_not_sway_the_choice_of_encoding(save, odd, encoding):
    assert pairs(save("r.csv", table(rows=[("é", odd)]), encoding)) == [[("é", odd)]]
    line = json.dumps({"prompt": "é", "response": odd}, ensure_ascii=False)
    assert pairs(save("r.jsonl", line, encoding)) == [[("é", odd)]]


def test_parquet(tmp_path):
    rubrics = [[{"criterion": "Kind.", "weight": None}, {"criterion": "Rude.", "weight": -1}]] * 2
    columns = {"prompt": [[{"role": "user", "content": p}] for p, _ in PAIRS], "response": [r for _, r in PAIRS]}
    pyarrow.parquet.write_table(pyarrow.table(columns | {"rubric": rubrics}), tmp_path / "r.parquet")
    assert pairs(tmp_path / "r.parquet") == [PAIRS]
    assert [criterion.weight for criterion in groups(tmp_path / "r.parquet")[0].rubric.criteria] == [1, -1]


def test_a_parquet_row_over_the_limit_is_refused(tmp_path):
    table = pyarrow.table({"prompt": ["q", "q"], "responses": [["a"], ["x" * 2**23] * 2]})
    pyarrow.parquet.write_table(table, tmp_path / "r.parquet")
    with pytest.raises(InputError, match="row 2: the row is over the limit"):
        groups(tmp_path / "r.parquet")


def test_parquet_without_its_extra_names_the_install_command(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SettingsError, match=r"pip install '\.\[parquet\]'"):
        groups(save("r.parquet", b"PAR1"))


def test_healthbench_rubrics_are_read(shared):
    layout = Layout(["rubric=reward_model.rubrics"])
    records = read_records(shared / "data/healthbench_val.parquet", [])
    weights = [c.weight for record in records for c in inline_rubric(layout.fields_of(record.row)["rubric"]).criteria]
    assert (len(weights), sum(weight < 0 for weight in weights)) == (5965, 1859)


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_cells_may_hold_lists(save, spell):
    cells = [spell([{"role": "user", "content": "q"}]), spell(["a", "b"]), spell(["Kind.", "Brief."]), "[1, 0]"]
    [group] = groups(save("r.csv", table(header=("prompt", "responses", "rubric", "outcome"), rows=[cells])))
    assert [(r.prompt[0].text, r.text, r.outcome) for r in group.rollouts] == [("q", "a", 1), ("q", "b", 0)]
    assert len(group.rubric.criteria) == 2


@pytest.mark.parametrize("response", ['[{"a": 1}]', '[{"role": "user", "content": "hi"}]', ""])
def test_a_response_cell_stays_text(save, response):
    assert pairs(save("r.csv", table(rows=[("q", response)]))) == [[("q", response)]]


def test_rows_group_by_name_else_by_prompt_within_a_step(save):
    rows = [
        {"prompt": "p", "response": "a", "step": 1},
        {"prompt": "x", "response": "b", "step": 1, "group": 7},
        {"prompt": "p", "response": "c", "step": 2},
        {"messages": [{"role": "user", "content": "p"}, {"role": "assistant", "content": "d"}], "step": "1"},
        {"prompt": "y", "response": "e", "step": 1, "group": "7"},
        {"prompt": "p", "responses": ["f"], "step": 1},
        {"prompt": "p", "response": "g", "step": 1, "split": "eval"},
    ]
    found = sorted("".join(r.text for r in group.rollouts) for group in groups(save("r.jsonl", rows)))
    assert found == ["ad", "be", "c", "f", "g"]


def test_the_response_runs_from_the_first_assistant_turn_to_the_end(save):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user", "assistant", "tool")]
    [group] = groups(save("r.jsonl", [{"prompt": "user", "messages": turns}]))
    assert [turn.role for turn in group.rollouts[0].prompt] == ["system", "user"]
    assert [turn.role for turn in group.rollouts[0].response] == ["assistant", "user", "assistant", "tool"]


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_history_that_the_messages_repeat_is_not_part_of_the_response(save, spell):
    roles = ("system", "user", "assistant", "user", "assistant")
    turns = [{"role": role, "content": str(at)} for at, role in enumerate(roles)]
    [group] = groups(save("r.jsonl", [{"prompt": turns[1:4], "messages": spell(turns)}]))
    assert ([turn.text for turn in group.rollouts[0].prompt], group.rollouts[0].text) == (list("0123"), "4")


def test_prompts_with_different_images_are_different_groups(save):
    prompts = [[{"role": "user", "content": [{"type": "image_url", "image_url": name}]}] for name in "aba"]
    found = groups(save("r.jsonl", [{"prompt": prompt, "response": "r"} for prompt in prompts]))
    assert sorted(len(group.rollouts) for group in found) == [1, 2]


def test_rubrics_that_differ_only_in_a_weight_are_not_one_rubric(save):
    rows = [{"prompt": "q", "response": "a", "rubric": [{"criterion": "Rude.", "weight": w}]} for w in (-1, -2)]
    with pytest.raises(InputError, match="differs"):
        groups(save("r.jsonl", rows))


def test_fields_map_to_dotted_paths(save):
    path = save("r.jsonl", [{"In": {"q": "p"}, "out": [{"text": "a"}], "response": "ignored"}])
    assert pairs(path, "prompt=in.q", "completion=out.0.text") == [[("p", "a")]]
    with pytest.raises(InputError, match="no row has that column"):
        groups(path, "prompt=in.q", "reference=gold")
    with pytest.raises(SettingsError, match="NAME=COLUMN"):
        groups(path, "question=in.q")


def test_a_nearly_right_column_is_pointed_out(save, caplog):
    groups(save("r.jsonl", [{"prompt": "q", "response": "a", "rubrik": ["Kind."]}]))
    assert caplog.text.count("--field rubric=rubrik") == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.jsonl", "", "no rows"),
        ("r.jsonl", GOOD + '\n{"prompt": "q", "respo', "line 3: not valid JSON"),
        ("r.jsonl", GOOD + GOOD.strip() + GOOD, "line 2: not valid JSON"),
        ("r.jsonl", GOOD + '"text"', "line 2: expected a row"),
        ("r.jsonl", GOOD + '{"prompt": "q"}', "line 2: field 'response'"),
        ("r.jsonl", GOOD + '{"prompt": "q", "response": null}', "line 2: field 'response'"),
        ("r.jsonl", GOOD + '{"prompt": "q", "response": true}', "line 2: field 'response'"),
        ("r.jsonl", '{"response": "a"}', "line 1: field 'prompt'"),
        ("r.jsonl", '{"prompt": "q", "response": "a", "response": "b"}', "line 1: 'response' is given twice"),
        ("r.jsonl", '{"prompt": "q", "response": "a", "responses": ["b"]}', "line 1: fields 'responses' and"),
        ("r.jsonl", '{"prompt": "q", "response": "a", "step": 1.5}', "line 1: field 'step'"),
        ("r.jsonl", '{"prompt": "q", "response": "a", "outcome": Infinity}', "line 1: field 'outcome'"),
        ("r.jsonl", '{"prompt": "q", "response": "a", "rubric": [{"weight": 1}]}', "line 1: field 'rubric': crit"),
        ("r.jsonl", '{"messages": [{"role": "bot", "content": "a"}]}', "line 1: field 'messages': message 1"),
        ("r.jsonl", '{"messages": [{"role": "assistant", "text": "a"}]}', "line 1: .*neither 'content'"),
        ("r.jsonl", GOOD + '{"prompt": "q", "response": "b", "rubric": "Kind."}', "line 2: field 'rubric' differs"),
        ("r.jsonl", GOOD.encode() + '{"prompt": "é"}'.encode("cp1252"), "line 2: not valid UTF-8"),
        ("r.jsonl", '{"a": ' + "[" * 100_000, "line 1: too deeply nested"),
        ("r.jsonl", GOOD * 4097, "line 4097: field 'group'.*4,096"),
        ("r.jsonl", '{"prompt": "' + "x" * 2**24, "line 1: the row is over the limit"),
        ("r.json", f'[\n{GOOD},\n{{"prompt": "q"}}]', r"line 4 \(row 2\): field 'response'"),
        ("r.json", f"[\n{GOOD}", "line 2: not valid JSON"),
        ("r.json", f"[{GOOD}]\n[{GOOD}]", "line 1: not valid JSON"),
        ("r.csv", "question,answer\nq,a", "line 1: no header row with 'prompt' and 'response"),
        ("r.csv", 'prompt,response\n"q\nq",a\nq,a, b', "line 4: 3 cells under 2 columns"),
        ("r.csv", "prompt,response\nq", "line 2: field 'response' is missing"),
        ("r.csv", 'prompt,response\nq,"a\nq,b', "line 2: a quote is not closed"),
        ("r.csv", "prompt,response,Response\nq,a,b", "line 1: 'response' is given twice"),
        ("r.csv", "prompt,responses\nq,['a' 'b']", "line 2: field 'responses'"),
        ("r.csv", "prompt,response\nq,a".encode("utf-16-le"), "not text in"),
        ("r.jsonl", GOOD.encode("utf-16-le"), "not text in"),
        ("r.csv", "prompt,response,outcome\nq,a,1\nq,b,1\nTotal,,2", "line 4: .*row of totals"),
        ("r.xlsx", b"PK\x03\x04", "a workbook"),
        ("r.parquet", b"PAR1 cut", "not a readable Parquet file"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_row_is_named_by_file_line_and_field(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}: (there are )?{message}"):
        groups(save(name, content))


def test_a_file_that_changes_between_the_passes_is_noticed(save):
    rollouts = RolloutFile(save("r.jsonl", GOOD * 3), [], lambda group: None)
    save("r.jsonl", GOOD * 2)
    with pytest.raises(InputError, match="changed"):
        list(rollouts)
