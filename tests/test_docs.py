"""The docs' commands run, and what the docs name exists."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
import yaml

from docs import generate
from rubricate import Evolution, Scorer
from rubricate.cli.app import app
from tests.running_service import RunningService, rewards_in, stored
from tests.scripted import by_quality, completion, shown_replies, yes

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
COMMANDS = typer.main.get_command(app).commands
TUTORIAL = ROOT / "docs/tutorial.md"
# These pages have the flags of other programs, or of the benchmarks.
FOREIGN_PAGES = {"benchmarks.md", "deploy.md", "openrlhf.md", "others.md", "verifiers.md"}


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[ROOT / page], re.DOTALL)


def commands_in(page):
    lines = [line for block in blocks_in(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [line for line in lines if line.startswith("rubricate ")]


def words_of(line):
    return shlex.split(line.partition(" > ")[0], comments=True)[1:]


EXAMPLES = list(dict.fromkeys(line for page in PAGES if page != TUTORIAL for line in commands_in(page)))


def flags_of(name):
    return {flag for parameter in COMMANDS[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}


def answer(request):
    if '"criteria"' in json.dumps(request.get("response_format")):
        return completion(json.dumps({"criteria": [{"criterion": "It is kind.", "weight": 1}]}))
    return by_quality(request, lambda text: len(text) % 10 / 10) if shown_replies(request) else yes(0.7)


def about_support(request):
    """Proposes the criteria by which the example's pairs were labelled, and judges them without fail."""
    checks = yaml.safe_load((ROOT / "examples/support/checks.yaml").read_text(encoding="utf-8"))
    if request["model"] != "scripted":
        return completion(json.dumps({"criteria": [{"criterion": each["criterion"]} for each in checks]}))
    [pattern] = [each["pattern"] for each in checks if each["criterion"] in request.ask]
    return yes(0.9 if re.search(pattern, request.response) else 0.1)


@pytest.fixture
def folder(tmp_path, monkeypatch, save):
    """Holds the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    save(
        "checks.py",
        re.search(r"```python\n(# checks.py.*?)```", PAGES[ROOT / "docs/reference/rubrics.md"], re.DOTALL)[1],
    )
    save("rubric.yaml", blocks_in("docs/guides/rubric.md", "yaml")[0])
    Path("pictures").mkdir()
    Path("templates").mkdir()
    save(
        "templates/preface.jinja",
        re.search(r"```jinja\n(.*?)```", PAGES[ROOT / "docs/reference/templates.md"], re.DOTALL)[1],
    )
    for name in ("FILE", "rollouts.jsonl", "games.jsonl", "prompts.jsonl"):
        shutil.copy("examples/support/rollouts.jsonl", name)
    turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    save("logs.json", json.dumps([{"traj": turns, "task_id": 1, "reward_model": {"rubrics": ["It is kind."]}}]))
    for name in ("a.jsonl", "b.jsonl"):
        save(name, [{"group": "0", "index": 0, "reward": 1, "advantage": 0, "error": None, "verdicts": []}])
    with Scorer([{"check": "valid_json"}], run="runs/first") as scorer:
        scorer.score("Q", ["{}"])


@pytest.mark.parametrize("line", EXAMPLES)
def test_a_command_in_the_docs_runs(line, folder, server, command):
    """A scripted server stands in for each model. Of two values for an option, the later one counts."""
    name, *arguments = words_of(line.replace("http://localhost:8000/v1", server.url))
    if name != "evolve":
        shutil.copytree("runs/first", "runs/replayed")
    server.script = lambda request: about_support(request) if name == "learn" else answer(request)
    has_judge = "--judge" in flags_of(name) and (name != "diagnose" or "--rubric" in arguments)
    arguments += ["--judge", "scripted", "--base-url", server.url] * has_judge
    if name == "serve":
        with RunningService(*arguments, "--host", "127.0.0.1", "--run", "runs/served") as running:
            assert len(rewards_in(running.score(responses=["Sorry.", "No."]))) == 2
    elif name in ("train", "cotrain", "distill", "approve", "veto") or "--ray" in arguments:
        # These take minutes or a long run, and have tests of their own. Here they are only parsed.
        assert COMMANDS[name].make_context(name, arguments).params
    else:
        result = command(name, *arguments)
        assert result.status == (4 if name == "diagnose" else 0), result.err


def test_the_service_counts_steps_without_evolving_as_the_verl_page_says(service, tmp_path):
    running = service("--run", tmp_path, "--groups-per-step", 2)
    for number in range(5):
        running.score(responses=[f"cats {number}"])
    assert stored(tmp_path, "step", "ORDER BY groups.id") == [(0,), (0,), (1,), (1,), (2,)]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_page_names_only_flags_and_files_that_exist(page):
    text = PAGES[page]
    for name, rest in re.findall(rf"`rubricate ({'|'.join(COMMANDS)})\b([^`]*)`", text):
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", rest)) <= flags_of(name)
    known = {flag for name in COMMANDS for flag in flags_of(name)} | {"--version", "--help"}
    assert page.name in FOREIGN_PAGES or set(re.findall(r"`(--[a-z][a-z-]*)", text)) <= known
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    "example", re.findall(r"```python\n((?:def|class) .*?)```", PAGES[ROOT / "docs/guides/own-code.md"], re.DOTALL)
)
def test_the_examples_of_your_own_check_and_judge_run(example):
    exec(example, names := {"Scorer": Scorer})
    good, bad = names["scorer"].score("Q", ["sorry, 42", "41"], reference="42")
    assert good.reward > bad.reward


def test_the_tutorial_runs_from_its_first_command_to_its_last(tmp_path, monkeypatch, save, server, command, policy):
    """A tiny policy takes four steps under a scripted judge. All else is as the page has it."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples/support", "examples/support")
    server.script = lambda request: yes(0.5 + len(request.response) % 5 / 10)
    rubric, training = blocks_in(TUTORIAL, "yaml")
    config = yaml.safe_load(training) | {"model": str(policy), "judge": "scripted", "base_url": server.url}
    config["trl"] |= {"max_steps": 4, "learning_rate": float(config["trl"]["learning_rate"])}
    save("rubric.yaml", rubric)
    save("train.yaml", json.dumps(config))

    ran = []
    for name, *arguments in map(words_of, commands_in(TUTORIAL)):
        judge = ["--judge", "scripted", "--base-url", server.url] if name == "score" else []
        result = command(name, *arguments, *judge)
        assert result.status in ((0, 4) if name == "diagnose" else (0,)), result.err
        ran.append(name)
    assert ran == ["score", "train", "diagnose", "report"]
    assert json.loads(Path("runs/tutorial/held_out.json").read_text())["after"]["reward"] > 0
    assert "The reply apologizes." in Path("tutorial.html").read_text(encoding="utf-8")


def test_the_script_in_the_guide_to_trl_trains_and_records(folder, server, policy):
    server.script = lambda request: yes(0.5 + len(request.response) % 5 / 10)
    script = blocks_in("docs/guides/trainers/trl.md", "python")[0]
    script = script.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(policy))
    script = script.replace('run="runs/mine"', f'"scripted", base_url="{server.url}", run="runs/mine"')
    exec(script, {})
    assert stored(Path("runs/mine"), "DISTINCT step", "ORDER BY step") == [(0,), (1,)]


@pytest.mark.parametrize("path", generate.PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_up_to_date(path):
    assert PAGES[path] == generate.PAGES[path](), "run `make docs`"


def test_the_python_reference_describes_every_setting():
    for kind, names in ((Scorer, inspect.signature(Scorer).parameters), (Evolution, Evolution.model_fields)):
        assert re.findall(r"(?m)^    (\w+): ", inspect.getdoc(kind)) == list(names)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_no_python_types(name, command):
    text = command(name, "--help").out
    assert f"Example:\n  rubricate {name} " in text
    assert not re.search(r"<(bool|int|str|float|Path|list)|None", text)
    assert all(flag in text for flag in flags_of(name) if flag.startswith("-"))
    assert f"\n  {name} " in command("--help").out


def test_help_shows_the_main_options_first(command):
    text = command("serve", "--help").out
    assert text.index("Main options:") < text.index("  --rubric") < text.index("Evolution:") < text.index("  --analyst")
