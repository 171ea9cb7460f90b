import base64
import io
import pickle
import sqlite3
from contextlib import closing

import pytest
from PIL import Image
from pytest import approx

from rubricate import InputError, RemoteScorer, Scorer, SettingsError, read_rollouts
from rubricate.integrations.trl import reward_function
from tests.pictures import asking, data_url, drawn, encoded, png
from tests.scripted import Failure, Request, by_keyword, by_quality, yes

RUBRIC = ["The reply names the colour of the shape."]
COLOURS = {(255, 0, 0): "red", (0, 0, 255): "blue"}


def parts_in(request):
    content = request["messages"][-1]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def colours_in(request):
    urls = [part["image_url"]["url"] for part in parts_in(request) if part.get("image_url")]
    pictures = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
    return [COLOURS.get(picture.convert("RGB").getpixel((50, 50)), "white") for picture in pictures]


def as_text(request):
    return Request(messages=[{"content": "".join(part.get("text", "<picture>") for part in parts_in(request))}])


def seeing(request):
    return yes(0.9 if any(colour in as_text(request).response for colour in colours_in(request)) else 0.1)


def blind(failure):
    return lambda request: failure if len(parts_in(request)) > 1 else yes(0.9)


def rewards(scorer, prompt, **fields):
    return [score.reward for score in scorer.score(prompt, ["It is red.", "It is blue."], **fields)]


@pytest.fixture
def sighted(served, server):
    server.script = seeing
    return lambda **options: served(RUBRIC, **options)


def user(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}]


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        (asking(data_url("red")), {}),
        (user({"type": "input_image", "image_url": data_url("red")}), {}),
        (user({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded("red")}}), {}),
        (user({"type": "image", "image": drawn("red")}), {}),
        (user({"type": "image"}), {"images": [drawn("red")]}),
        ("<image>What is this?", {"images": [{"bytes": png("red"), "path": "long/gone.png"}]}),
        ("What is this?", {"images": drawn("red")}),
    ],
)
def test_the_judge_sees_a_prompts_image_in_every_form(sighted, prompt, fields):
    assert rewards(sighted(), prompt, **fields) == approx([0.9, 0.1])


def test_prompts_that_differ_only_in_their_image_share_no_verdict(sighted, tmp_path):
    scorer = sighted(cache=tmp_path)
    assert rewards(scorer, asking(data_url("red"))) == approx([0.9, 0.1])
    assert rewards(scorer, asking(data_url("blue"))) == approx([0.1, 0.9])


def test_images_keep_their_places_also_in_a_tools_result(sighted, server):
    result = {
        "role": "tool",
        "content": [{"type": "text", "text": "Taken."}, *asking(data_url("blue"))[0]["content"][:1]],
    }
    response = [{"role": "assistant", "tool_calls": [{"name": "screenshot"}]}, result]
    sighted().score("First <image> and then <image>?", [response], images=[drawn("blue"), drawn("red")])
    [request] = server.requests
    assert colours_in(request) == ["blue", "red", "blue"]
    assert "First\n<picture>\nand then\n<picture>\n?" in as_text(request).text
    assert "[tool result] Taken.\n<picture>" in as_text(request).text


def test_a_response_cannot_summon_an_image_by_its_mark(sighted, server):
    from rubricate.inputs.conversations.image_parts import image_in

    held = image_in(data_url("red"))
    sighted().score("What is this?", [f"It is red. {held.mark}"])
    assert colours_in(server.requests[0]) == []


def test_a_ranking_holds_the_groups_image_once(served, server):
    server.script = lambda request: by_quality(as_text(request), float)
    scores = served(None, mode="rank").score(asking(data_url("red")), ["0.2", "0.8", "0.5"])
    assert [score.reward for score in scores] == approx([0.2, 0.8, 0.5])
    assert list(map(colours_in, server.requests)) == [["red"]]


@pytest.mark.parametrize("keeps", [True, False])
def test_vllm_is_sent_an_image_once_and_again_if_it_has_lost_it(sighted, server, keeps):
    kept = {}

    def vllm(request):
        for part in (part for part in parts_in(request) if "uuid" in part):
            if part["image_url"] is None and part["uuid"] not in kept:
                return Failure(400, "Cache miss for image")
            kept.update({part["uuid"]: part["image_url"]} if keeps and part["image_url"] else {})
        whole = [
            part | {"image_url": part.get("image_url") or kept.get(part.get("uuid"))} for part in parts_in(request)
        ]
        return seeing({"messages": [{"content": whole}]})

    server.script, server.routes["/v1/models"] = vllm, lambda _: {"data": [{"owned_by": "vllm"}]}
    scores = sighted().score(asking(data_url("red")), [f"{number}: red" for number in range(6)])
    assert [score.reward for score in scores] == approx([0.9] * 6)
    assert sum(map(len, map(colours_in, server.requests))) == (1 if keeps else 6)


def test_a_vllm_that_would_skip_a_missing_image_is_always_sent_it(sighted, server):
    server.routes["/v1/models"] = lambda _: {"data": [{"owned_by": "vllm"}]}
    server.script = lambda request: seeing(request) if colours_in(request) else yes(0.5)
    assert rewards(sighted(), asking(data_url("red"))) == approx([0.9, 0.1])


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "Qwen/Qwen3-32B is not a multimodal model"),
        Failure(400, "Failed to deserialize the JSON body"),
        Failure(500, "image input is not supported - hint: you may need to provide the mmproj"),
        Failure(404, "No endpoints found that support image input"),
    ],
)
def test_a_judge_that_cannot_see_is_an_error_unless_the_text_is_enough(served, server, failure):
    server.script = blind(failure)
    with pytest.raises(SettingsError, match=r"cannot see.*--ignore-images"):
        rewards(served(RUBRIC), asking(data_url("red")))
    [score] = served(RUBRIC, ignore_images=True).score(asking(data_url("red")), ["It is red."])
    assert score.reward == approx(0.9)
    assert "image is unsupported and was not judged" in score.notes[0]


def test_sglang_says_by_itself_that_its_model_cannot_see(sighted, server):
    server.routes["/v1/models"] = lambda _: {"data": [{"owned_by": "sglang"}]}
    server.routes["/get_model_info"] = lambda _: {"has_image_understanding": False}
    with pytest.raises(SettingsError, match="cannot see"):
        rewards(sighted(), asking(data_url("red")))


def test_a_prompts_image_that_the_server_refuses_leaves_only_its_group_unscored(sighted, server):
    server.script = lambda request: Failure(400, "Invalid image") if "blue" in colours_in(request) else yes(0.9)
    scorer = sighted()
    assert rewards(scorer, asking(data_url("blue"))) == [None, None]
    assert rewards(scorer, asking(data_url("red"))) == approx([0.9, 0.9])


def test_a_file_is_read_only_from_a_folder_that_was_allowed(sighted, server, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    for file in (allowed / "in.png", tmp_path / "out.png"):
        file.write_bytes(png("red"))
    (allowed / "link.png").symlink_to(tmp_path / "out.png")
    with pytest.raises(InputError, match="--images-from"):
        rewards(sighted(), asking(str(allowed / "in.png")))
    for name in ("../out.png", str(tmp_path / "out.png"), "link.png", (tmp_path / "out.png").as_uri()):
        with pytest.raises(InputError, match="no readable file"):
            rewards(sighted(images_from=allowed), asking(name))
    assert not server.requests
    for name in ("in.png", str(allowed / "in.png"), (allowed / "in.png").as_uri()):
        assert rewards(sighted(images_from=allowed), asking(name)) == approx([0.9, 0.1])


def test_a_url_is_fetched_only_under_one_that_was_allowed_and_never_passed_on(sighted, server):
    root = server.url.removesuffix("/v1")
    server.routes |= {"/pictures/a": lambda _: png("red"), "/pictures/down": lambda _: Failure(503)}
    server.routes["/pictures/moved"] = lambda _: Failure(302, headers={"Location": "/private"})
    with pytest.raises(InputError, match="--images-from"):
        rewards(sighted(), asking(f"{root}/pictures/a"))
    scorer = sighted(images_from=f"{root}/pictures")
    for path in ("/private", "/pictures-2/a", "/pictures/../private", "/pictures/%2e%2e/private", "/pictures/moved"):
        with pytest.raises(InputError):
            rewards(scorer, asking(root + path))
    assert server.visits == ["/pictures/moved"]
    assert rewards(scorer, asking(f"{root}/pictures/a")) == approx([0.9, 0.1])
    assert rewards(scorer, asking(f"{root}/pictures/down")) == [None, None]


@pytest.mark.parametrize(
    ("prompt", "fields", "said"),
    [
        (user({"type": "image"}), {}, "holds no picture"),
        ("<image><image>", {"images": [drawn("red")]}, "1 images for 2 placeholders"),
        (asking("data:image/png;base64,A"), {}, "not the base64"),
        ("<image>", {"images": [b"plain text"]}, "is none"),
        (asking("data:image/png;base64," + "A" * 30_000_000), {}, "over the limit"),
    ],
    ids=range(5),
)
def test_an_image_that_is_not_there_is_refused(sighted, prompt, fields, said):
    with pytest.raises(InputError, match=said):
        rewards(sighted(), prompt, **fields)


def test_a_containers_image_is_an_ordinary_column_and_checks_need_no_picture(served):
    row = {"prompt": "Fix it.", "responses": ["cats"], "image": "swebench/sweb.eval.x86_64.django:latest"}
    [[score]] = served(["It mentions cats.", lambda row: "swebench" in row["image"]]).score_groups([row])
    assert score.reward == approx(0.95)
    assert Scorer([{"check": "regex", "pattern": "red"}]).score(asking("gone.png"), ["red"])[0].reward == 1


def test_a_run_stores_an_image_once_and_can_judge_it_again_and_show_it(sighted, server, command, tmp_path):
    with sighted(run=tmp_path / "run") as scorer:
        for step in range(3):
            rewards(scorer, asking(data_url("red")), step=step)
    with closing(sqlite3.connect(tmp_path / "run/run.sqlite")) as db:
        assert db.execute("SELECT content FROM images").fetchall() == [(png("red"),)]
    again = command("rescore", tmp_path / "run", "--rubric", "It is right.", "--base-url", server.url, "--no-guard")
    assert [line["reward"] for line in again.lines] == approx([0.9, 0.1] * 3)
    command("report", tmp_path / "run", "-o", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/") == 1


def test_trls_image_column_reaches_the_judge(sighted):
    reward = reward_function(sighted())
    images = [drawn("red"), drawn("red"), drawn("blue"), drawn("blue")]
    assert reward(["What is this?"] * 4, ["red", "blue"] * 2, image=images) == approx([0.9, 0.1, 0.1, 0.9])


def test_images_pass_through_the_service_a_file_and_a_pickle(sighted, service, server, save):
    server.script = seeing
    with RemoteScorer(service().url) as remote:
        assert rewards(remote, "<image>", images=[{"bytes": png("red")}]) == approx([0.9, 0.1])
        assert rewards(remote, user({"type": "image", "image": drawn("blue")})) == approx([0.1, 0.9])
    rows = [{"prompt": "What is this?", "image": data_url(colour), "response": "red"} for colour in ("red", "blue")]
    groups = pickle.loads(pickle.dumps(list(read_rollouts(save("in.jsonl", rows)))))
    assert [score.reward for [score] in sighted().score_groups(groups)] == approx([0.9, 0.1])


def test_a_judge_of_your_own_is_given_the_images():
    class Own:
        def verdicts(self, questions):
            return [
                own.images == [data_url("red")] and own.messages[:1] == asking(data_url("red")) for own in questions
            ]

    assert rewards(Scorer(RUBRIC, Own(), guard=False), asking(data_url("red"))) == [1, 1]


def test_text_is_judged_as_before(served, server):
    server.script = by_keyword
    served().score("Pets?", ["cats"])
    assert isinstance(server.requests[0].text, str)


def test_a_model_of_text_in_process_cannot_see(policy):
    with Scorer(RUBRIC, policy) as scorer, pytest.raises(SettingsError, match="cannot see"):
        rewards(scorer, asking(data_url("red")))


def test_a_real_vision_model_prefers_the_right_description():
    shapes = {"a red circle": drawn("red", "circle"), "a blue square": drawn("blue", "square")}
    rubric = "The reply describes the image correctly."
    with Scorer(rubric, "HuggingFaceTB/SmolVLM-256M-Instruct", guard=False) as scorer:
        replies = [f"It shows {shape}." for shape in shapes]
        circle, square = (scorer.score("Describe the image.", replies, images=[own]) for own in shapes.values())
    assert circle[0].reward > circle[1].reward
    assert square[1].reward > square[0].reward


def test_a_columns_images_also_fill_the_users_later_turns_and_never_the_policys(sighted, server):
    def conversation(reply):
        later = [("assistant", reply), ("user", "And this? <image>"), ("assistant", "It is blue.")]
        return [{"role": role, "content": text} for role, text in later]

    responses = [conversation("It is red."), conversation("It is <image>.")]
    sighted().score("<image>What is this?", responses, images=[drawn("red"), drawn("blue")])
    assert {tuple(colours_in(request)) for request in server.requests if len(parts_in(request)) > 1} == {
        ("red", "blue")
    }


@pytest.mark.parametrize(
    "images", [["r0001"], [png("red"), "x.avif"], [object()], [b"junk"], [png("red") * 10**5]], ids=range(5)
)
def test_an_image_that_cannot_be_shown_is_never_dropped(sighted, service, images):
    with RemoteScorer(service().url) as remote:
        for scorer in (sighted(), remote):
            with pytest.raises(InputError):
                rewards(scorer, "What is this?", images=images)


def test_a_column_reaches_the_judge_whatever_else_the_prompt_holds(sighted, server, tmp_path):
    (path := tmp_path / "red").write_bytes(png("red"))
    scorer = sighted(images_from=tmp_path)
    assert rewards(scorer, [{"role": "system", "content": "Name it."}], images=[path]) == approx([0.9, 0.1])
    rewards(scorer, user({"type": "text", "text": "<image>"}, {"type": "image", "image": drawn("blue")}), images=[path])
    assert colours_in(server.requests[-1]) == ["red", "blue"]


def test_a_group_is_not_judged_by_its_first_rollouts_image(sighted):
    with pytest.raises(SettingsError, match="different images"):
        reward_function(sighted(), num_generations=2)(
            ["What?"] * 2, ["red", "blue"], image=[drawn("red"), drawn("blue")]
        )


@pytest.mark.parametrize(
    "result",
    [
        {"type": "computer_screenshot", "image_url": data_url("red")},
        ["The screen:", {"type": "image_url", "image_url": {"url": data_url("red")}}],
        [{"type": "text", "text": "Noise. " * 900}, {"type": "image", "image": png("red")}, "More noise. " * 200],
    ],
    ids=range(3),
)
def test_a_tools_image_is_in_every_reading(sighted, server, result):
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]}
    turns = [call, {"role": "tool", "tool_call_id": "1", "content": result}, {"role": "assistant", "content": "Red."}]
    sighted(context=1000).score("What is on the screen?", [turns])
    assert all("red" in colours_in(request) for request in server.requests)


def test_an_image_in_the_middle_of_a_long_prompt_is_kept(sighted):
    prompt = "Noise. " * 900 + "<image>" + "More noise. " * 900
    assert rewards(sighted(context=1000), prompt, images=[drawn("red")]) == approx([0.9, 0.1])


def test_a_run_with_images_is_rescored_by_its_text_on_request(sighted, server, command, tmp_path):
    with sighted(run=tmp_path / "run") as scorer:
        rewards(scorer, asking(data_url("red")))
    server.script = blind(Failure(400))
    flags = "--rubric", "It is right.", "--base-url", server.url, "--no-guard", "--ignore-images"
    assert [line["reward"] for line in command("rescore", tmp_path / "run", *flags).lines] == approx([0.9, 0.9])
