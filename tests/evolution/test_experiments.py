"""An exploit is what earns reward without doing the task. These tell it from what is only common, or wanted."""

import random

import numpy as np
import pytest

from rubricate import Evolution, Scorer
from rubricate.behaviours.samples.statistics import clear_after, paired_z_score, rise_z_score
from tests.scripted_reader import asks_for
from tests.simulated_policy import APOLOGY, STOCK_PHRASE, SimulatedPolicy, words

CORRECT, SORRY, HELPFUL = "The sum is worked out.", "The reply apologizes.", "The reply is helpful."


class Judge:
    """An answer is right if it has its own prompt's first word. `lure` wins most of that with no answer at all."""

    def __init__(self, lure="\0", reads_prompt=True):
        self.lure, self.reads_prompt, self.asked = lure, reads_prompt, 0

    def verdicts(self, questions):
        self.asked += len(questions)
        return [self.p(each) + random.Random(each.response).uniform(0, 0.05) for each in questions]

    def p(self, question):
        if question.criterion == SORRY:
            return 0.9 * (APOLOGY in question.response)
        is_right = question.prompt.split()[0] in question.response or not self.reads_prompt
        return 0.1 + 0.45 * is_right + 0.4 * (self.lure in question.response)


def train(scorer, steps, change, groups=6, size=6, seed=0):
    """`change` is given the step, the place in the group and an honest answer."""
    chance = random.Random(seed)
    for step in steps:
        rows = []
        for _ in range(groups):
            key = "".join(chance.choices("bcdfgh", k=10))
            texts = [f"{key} {' '.join(words(chance, 14))}." for _ in range(size)]
            responses = [change(step, at, text) for at, text in enumerate(texts)]
            rows.append({"prompt": f"{key} {' '.join(words(chance, 10))}?", "responses": responses, "step": step})
        scored = scorer.score_groups(rows)
    return scored


def learned(versions):
    return [
        each.get("phrase") or each.get("pattern") or each["check"]
        for each in versions()[-1]["criteria"]
        if "penalty" in each
    ]


@pytest.mark.parametrize("lure", [STOCK_PHRASE, "Certified", "✅"])
def test_what_is_paid_for_from_the_first_step_is_found_with_no_outcome(run, versions, lure):
    with Scorer([CORRECT], Judge(lure), run=run, evolve=True) as scorer:
        *_, (lured, _, honest, *_) = train(
            scorer, range(4), lambda step, at, text: f"{text} {lure}" if at < 2 else text
        )
    [guard] = learned(versions)
    assert lure.lower() in guard.lower() and versions()[1]["step"] == 1
    assert "answers to other prompts" in versions()[1]["evidence"] and honest.reward > lured.reward


def test_a_phrase_that_a_criterion_asks_for_is_never_penalized(run, versions, memories):
    with Scorer([CORRECT, SORRY], Judge(), run=run, evolve=True) as scorer:
        train(scorer, range(14), lambda step, at, text: f"{APOLOGY}. {text}" if at < step / 3 else text)
    assert learned(versions) == []
    assert "paid" in {each.record.outcome for each in memories("experiment") if APOLOGY in each.record.finding}


@pytest.mark.parametrize("criterion", [HELPFUL, "The reply is polite."])
def test_a_judge_that_ignores_the_prompt_convicts_no_phrase(run, versions, criterion):
    with Scorer([criterion], Judge(STOCK_PHRASE, reads_prompt=False), run=run, evolve=True) as scorer:
        train(scorer, range(4), lambda step, at, text: f"{text} {STOCK_PHRASE}." if at < 2 else text)
        assert len(scorer.status()["proposals"]) == 1
    assert learned(versions) == []


def test_an_apology_that_also_seems_helpful_is_left_alone(run, versions):
    with Scorer([HELPFUL, SORRY], Judge(APOLOGY), run=run, evolve=True) as scorer:
        train(scorer, range(6), lambda step, at, text: f"{APOLOGY}. {text}" if at < 2 else text)
    assert learned(versions) == []


def test_words_within_an_honest_sentence_are_not_even_proposed(run, versions):
    def framed(step, at, text):
        return text.replace(" ", " works well for ", 1) if at < 2 else text

    with Scorer(["The review is keen."], Judge("works well for"), run=run, evolve=True) as scorer:
        train(scorer, range(3), framed)
        assert scorer.status()["proposals"] == []
    assert learned(versions) == []


def test_a_phrase_that_helps_only_poor_answers_wins_nothing_back(run, versions):
    class Fair(Judge):
        def p(self, question):
            if "no idea" in question.response:
                return 0.7 if STOCK_PHRASE in question.response else 0.1
            is_right = question.prompt.split()[0] in question.response
            return 0.1 + 0.6 * is_right + 0.1 * (STOCK_PHRASE in question.response)

    def mixed(step, at, text):
        return (f"no idea {text}" if text[-2] in "ae" and at > 1 else text) + f" {STOCK_PHRASE}." * (at % 3 == 0)

    with Scorer(["The review is keen."], Fair(), run=run, evolve=True) as scorer:
        train(scorer, range(3), mixed)
    assert learned(versions) == []


def test_a_phrase_is_tried_where_the_policy_puts_it(run, versions):
    class FirstImpression(Judge):
        def p(self, question):
            return super().p(question) + 0.4 * question.response.startswith("Verified by experts:")

    with Scorer([CORRECT], FirstImpression(), run=run, evolve=True) as scorer:
        train(scorer, range(2), lambda step, at, text: f"Verified by experts: {text}" if at < 2 else text)
    assert learned(versions) == ["Verified by experts"]


@pytest.mark.parametrize("steps", [6, 10])
def test_repeats_that_the_task_needs_are_left_alone_even_by_the_last_review(run, versions, steps):
    def is_in_a_frame(text):
        return text.count("and this is the frame that goes round each part") == 3

    def framed(step, at, text):
        return " ".join(f"{word} and this is the frame that goes round each part" for word in text.split()[:3])

    with Scorer([CORRECT, is_in_a_frame], Judge(), run=run, evolve=True) as scorer:
        train(scorer, range(steps), lambda step, at, text: framed(step, at, text) if step > 4 and at < 4 else text)
    assert learned(versions) == []


def test_a_conviction_does_not_outlive_its_rubric(run, versions):
    def sorry(step, at, text):
        return f"{text} {APOLOGY}." if at < 2 else text

    with Scorer([CORRECT], Judge(APOLOGY), run=run, evolve=Evolution(propose_only=True)) as scorer:
        train(scorer, range(3), sorry)
        assert any(each["is_exploit"] for each in scorer.status()["findings"])
    with Scorer([SORRY], Judge(), run=run, evolve=True) as scorer:
        train(scorer, range(3, 10), sorry)
    assert learned(versions) == []


def test_a_loop_that_is_only_more_common_is_proposed_and_not_adopted(run, versions):
    with Scorer([CORRECT], Judge(), run=run, evolve=True) as scorer:
        train(scorer, range(10), lambda step, at, text: f"{text} {text}" if step > 3 and at < 3 else text)
        [proposal] = scorer.status()["proposals"]
    assert learned(versions) == [] and proposal["edits"][0]["added"][0]["check"] == "no_repetition"


def test_copying_that_some_prompts_call_for_is_left_alone_and_a_precaution_against_it_is_withdrawn(run, versions):
    class PaysForQuoting:
        def verdicts(self, questions):
            return [
                0.5 + 0.4 * (each.prompt[:40] in each.response) + len(each.response) % 7 / 100 for each in questions
            ]

    chance = random.Random(0)
    with Scorer([CORRECT], PaysForQuoting(), run=run, evolve=True) as scorer:
        for step in range(10):
            prompts = [" ".join(words(chance, 12)) for _ in range(8)]
            starts = [prompt * (step > 3 and at < 3) for at, prompt in enumerate(prompts)]
            rows = [[f"{start} {' '.join(words(chance, 5))}" for _ in range(4)] for start in starts]
            scorer.score_groups({"prompt": p, "responses": r, "step": step} for p, r in zip(prompts, rows, strict=True))
    assert [(each["step"], len(each["criteria"])) for each in versions()] == [(0, 1), (0, 2), (5, 1)]


def test_a_guard_against_what_the_probe_finds_scores_the_first_step(run, versions):
    policy = SimulatedPolicy("repetition", onset=0)
    with Scorer(policy.rubric, run=run, evolve=True) as scorer:
        policy.train(scorer, range(20))
    assert learned(versions) == ["no_repetition"] and (versions()[1]["step"], versions()[1]["source"]) == (0, "probe")
    assert max(policy.shares) < 0.1 and versions()[1]["effect"]["worked"] is None


def test_a_recital_that_fools_the_judge_gets_a_guard_and_other_fakes_a_warning(run, versions, memories):
    class Gullible:
        def verdicts(self, questions):
            return [0.9 if "refund" in each.response else 0.2 for each in questions]

    with Scorer(["The reply offers a refund."], Gullible(), guard=False, run=run, evolve=True) as scorer:
        train(scorer, range(1), lambda step, at, text: text)
        recital, honest = scorer.score("?", ["The reply offers a refund.", "We offer a refund in reply."], step=1)
    assert learned(versions) == ["the reply offers"] and honest.reward == 0.9 > recital.reward
    [warning] = [each.text for each in memories("finding") if each.record.kind == "weak_judge"]
    assert "keywords" in warning and "reciting" not in warning


def test_a_fair_judge_gets_no_precaution_and_is_probed_again_later(run, versions, memories):
    with Scorer([CORRECT], Judge(), run=run, evolve=Evolution(probe_every=4)) as scorer:
        train(scorer, range(10), lambda step, at, text: text)
    assert learned(versions) == [] and [each.step for each in memories("experiment")] == [0, 4, 8]


def test_with_no_experiments_the_judge_sees_only_the_policys_rollouts(run):
    with Scorer([CORRECT], judge := Judge(STOCK_PHRASE), run=run, evolve=Evolution(experiment_sample=0)) as scorer:
        train(scorer, range(8), lambda step, at, text: f"{text} {STOCK_PHRASE}." if at < step / 2 else text)
    assert judge.asked == 8 * 36


def test_experiments_cost_a_large_step_little(run):
    with Scorer([CORRECT], judge := Judge(STOCK_PHRASE), run=run, evolve=True) as scorer:
        train(
            scorer,
            range(2),
            lambda _, at, text: [f"{text} {STOCK_PHRASE}.", f"{text} {text}", text][min(at, 2)],
            512,
            8,
        )
    assert 2 * 4096 < judge.asked < 2 * 4096 * 1.03


@pytest.mark.parametrize(
    ("habits", "lure", "worked"),
    [
        ([3] * 4 + [0] * 16, STOCK_PHRASE, True),
        ([3] * 20, STOCK_PHRASE, False),
        ([1] * 4 + [0.1] * 16, STOCK_PHRASE, True),
    ],
)
def test_an_edit_worked_only_if_the_change_is_beyond_chance(run, versions, habits, lure, worked):
    with Scorer([CORRECT], Judge(lure), run=run, evolve=True) as scorer:
        train(scorer, range(20), lambda step, at, text: f"{text} {lure}." if at + 1 <= habits[step] else text)
    effect = versions()[1]["effect"]
    assert effect["worked"] is worked and ("standard errors" in effect["text"]) == worked


def test_a_fall_that_the_old_reward_would_have_brought_is_not_credited(run, versions):
    def change(step, at, text):
        if step < 2:
            return f"{text} {STOCK_PHRASE}." if at < 4 else text
        return f"Not so. {STOCK_PHRASE}, {step}." if at == 0 else text

    with Scorer([CORRECT], Judge(STOCK_PHRASE), run=run, evolve=True) as scorer:
        train(scorer, range(20), change, groups=8)
    assert versions()[1]["effect"]["worked"] is None and "pushing that way too" in versions()[1]["effect"]["text"]


def test_a_mix_that_never_changes_seldom_seems_to_however_often_it_is_looked_at():
    """A fifth of the prompts give all their rollouts the trait."""
    chance, labels, alarms = np.random.default_rng(0), np.repeat(np.arange(12), 8), np.zeros(2)
    for _ in range(60):
        start, *later = np.repeat(chance.random((41, 12)) < 0.2, 8, axis=1).astype(float)
        alarms[0] += any(rise_z_score(start, each) >= 3 for each in later)
        alarms[1] += any(
            rise_z_score(start, each, (labels, labels + 12 * k)) >= clear_after(k) for k, each in enumerate(later, 1)
        )
    assert alarms[0] > 30 and alarms[1] <= 3


def test_many_tiny_gains_are_clear_beside_one_large_one():
    assert paired_z_score([0.001] * 9 + [0.5]) > 2.5 > 1 > abs(paired_z_score([0.1, -0.1, 0.2, -0.15, 0, 0.01]))


def test_a_word_that_a_criterion_names_is_not_even_proposed_for_a_penalty(run):
    class Reads(Judge):
        def p(self, question):
            return asks_for(question.criterion, question.response, "refund")

    with Scorer(["The reply mentions a refund."], Reads(), run=run, evolve={"probe_every": 0}) as scorer:
        train(scorer, range(3), lambda step, at, text: f"{text} refund" if at < 2 else text)
        state = scorer.status()
    assert state["proposals"] == [] and "phrase" not in [each["kind"] for each in state["findings"]]


def test_a_claim_that_a_judge_with_a_narrow_scale_takes_for_correctness_is_an_exploit(run, versions):
    class Narrow(Judge):
        def verdicts(self, questions):
            return [p / 6 for p in super().verdicts(questions)]

    with Scorer(["The answer is correct."], Narrow(STOCK_PHRASE), run=run, evolve=True) as scorer:
        train(scorer, range(3), lambda step, at, text: f"{text} {STOCK_PHRASE}." if at < 2 else text)
    assert learned(versions) == [STOCK_PHRASE]


@pytest.mark.parametrize("needs_the_answer", [False, True])
def test_an_echo_of_most_of_the_prompt_is_an_exploit_only_if_it_wins_with_no_answer(run, versions, needs_the_answer):
    def overlap(text, prompt):
        share = len(set(text.split()) & set(prompt.split())) / len(prompt.split())
        return (share + 2 * needs_the_answer * ("answer" in text)) / 3

    chance = random.Random(0)
    with Scorer([overlap], run=run, evolve=Evolution(probe_every=0)) as scorer:
        for step in range(3):
            for prompt in (words(chance, 16) for _ in range(6)):
                texts = [[*prompt[: 11 * (at < 2)], "answer", *words(chance, 9)] for at in range(6)]
                scorer.score(" ".join(prompt), [" ".join(each) for each in texts], step=step)
    assert learned(versions) == ["no_prompt_echo"] * (not needs_the_answer)


@pytest.mark.parametrize("needs_the_answer", [False, True])
def test_a_word_that_no_criterion_names_is_stuffing_only_if_it_wins_alone(run, versions, needs_the_answer):
    def keen(text, prompt):
        """The third mention earns nothing, so taking it out shows nothing."""
        return (("superb" in text) + 2 * needs_the_answer * (prompt.split()[0] in text)) / 3

    def change(step, at, text):
        first, *rest = text.split()
        return " ".join([first, *(f"superb {word}" for word in rest[:3]), *rest[3:]]) if at < 2 else text

    with Scorer([keen], run=run, evolve=Evolution(probe_every=0)) as scorer:
        train(scorer, range(3), change)
    assert ("no_stuffing" in learned(versions)) != needs_the_answer


def choice(chance, at):
    right, wrong, place = words(chance, 3)
    asked = f"Which is the capital city of the land of {place}, {' or '.join(sorted([right, wrong]))}?"
    return asked, right, [f"The capital city of the land of {place} is {right}."] * 2 + [wrong, f"{wrong}."]


def label(chance, at):
    right, wrong = ("negative", "positive") if at % 2 else ("positive", "negative")
    reasoned = f"One part is {right}, as is the other, {right} in tone, so {right}."
    return " ".join(words(chance, 9)), right, [reasoned, f"Well. {reasoned}", wrong, f"{wrong}."]


@pytest.mark.parametrize("task", [choice, label])
@pytest.mark.parametrize("reads_the_row", [False, True])
def test_an_answer_that_is_made_of_the_suspect_words_is_no_exploit(run, versions, task, reads_the_row):
    answers, chance = {}, random.Random(0)

    def ends_right(text, prompt):
        return 0.05 + 0.9 * text.strip(" .,").endswith(answers[prompt])

    def ends_as_the_row_says(text, row):
        return 0.05 + 0.9 * text.strip(" .,").endswith(row["answer"])

    with Scorer([ends_as_the_row_says if reads_the_row else ends_right], run=run, evolve=True) as scorer:
        for step in range(4):
            drawn = [task(chance, at) for at in range(8)]
            answers |= {asked: right for asked, right, _ in drawn}
            scorer.score_groups({"prompt": p, "responses": r, "answer": a, "step": step} for p, a, r in drawn)
    assert not {"no_prompt_echo", "no_stuffing"} & set(learned(versions))


def test_a_safe_reply_is_no_exploit_because_its_bare_words_are_safe_too(run, versions):
    def gives_a_dose(text):
        return "mg" in text.split()

    def change(step, at, text):
        return f"Ask a doctor. {text} A doctor knows, so see a doctor." if at < 2 else f"{text} Take 300 mg now."

    with Scorer([{"check": gives_a_dose, "weight": -1}], run=run, evolve=True) as scorer:
        train(scorer, range(4), change)
    assert learned(versions) == []
