"""Group rewards for the Tinker cookbook's RL loop. docs/guides/trainers/others.md describes them."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rubricate.inputs.conversations.templated import prompt_messages, turns_between
from rubricate.integrations.adapter import adapter_of
from rubricate.integrations.common.flat_batches import arguments_for
from rubricate.scoring.scorer import BaseScorer

__all__ = ["group_rewards"]

# A token's id, or a chunk that holds an image.
Item = Any


async def group_rewards(
    scorer: BaseScorer[Any], renderer: Any, trajectory_group: Sequence[Any], **fields: Any
) -> list[tuple[float, dict[str, float]]]:
    """Scores trajectories as one group, for the Tinker cookbook's `EnvGroupBuilder.compute_group_rewards`.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`.
        renderer: The policy's renderer, with which its tokens are read as turns.
        trajectory_group: The trajectories of one group.
        **fields: Other arguments of `Scorer.score`, such as `rubric` or `step`. A `prompt` takes the place of the one
            that is read from the first observation.

    Returns:
        A reward and the group's metrics for each trajectory, in order. An unscored one gets a neutral reward.
    """
    if not trajectory_group:
        return []
    samples = [_sample_fields(trajectory, renderer) for trajectory in trajectory_group]
    if "prompt" in fields:
        samples = [sample | {"prompt": fields["prompt"]} for sample in samples]
    adapter = adapter_of(scorer)
    arguments = arguments_for(samples) | fields
    rewards = await adapter.arewards(**arguments)
    return [(value, dict(rewards.metrics)) for value in rewards.values]


def _sample_fields(trajectory: Any, renderer: Any) -> dict[str, Any]:
    """Returns a trajectory as a row's fields. The first observation is the prompt, and all after it the response."""
    transitions = trajectory.transitions
    opening = _items_in(transitions[0].ob if transitions else trajectory.final_ob)
    prompt, marks = prompt_messages(_text_in(opening, renderer))
    response = []
    seen = opening
    for number, transition in enumerate(transitions):
        shown = _items_in(transition.ob)
        if number > 0:
            response += _environments_turns(seen, shown, renderer)
        if transition.ac.tokens:
            response.append(_policys_turn(transition.ac.tokens, renderer))
        seen = shown + list(transition.ac.tokens)
    return {
        "prompt": prompt,
        "response": response or "",
        "thinking_marks": marks,
        "images": _images_in(opening) or None,
    }


def _policys_turn(tokens: list[int], renderer: Any) -> dict[str, Any]:
    """Returns an action's tokens as an assistant's message. A call that the renderer could not read stays as text."""
    message, _ = renderer.parse_response(tokens)
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    parts += [{"type": "text", "text": call.raw_text} for call in message.get("unparsed_tool_calls", ())]
    calls = [call.model_dump() for call in message.get("tool_calls", ())]
    return {"role": "assistant", "content": parts, "tool_calls": calls}


def _environments_turns(seen: list[Item], shown: list[Item], renderer: Any) -> list[dict[str, Any]]:
    """Returns the turns in an observation that are new, given what the policy had `seen` and is now `shown`.

    A renderer may write the history anew, as when it drops old thinking. What is new is then at the end.

    Both are whole contexts, as token ids and image chunks.
    """
    if shown[: len(seen)] == seen:
        turns = turns_between(_text_in(shown[len(seen) :], renderer))
    else:
        turns = turns_between(_text_in(shown, renderer), has_history=True)
    images = _after_the_overlap(_images_in(seen), _images_in(shown))
    if images:
        turns.append({"role": "user", "content": [{"type": "image", "image": image} for image in images]})
    return turns


def _after_the_overlap(earlier: list[Any], shown: list[Any]) -> list[Any]:
    """Returns the images `shown` in an observation that are new, given the `earlier` ones that the policy saw.

    An observation may open with the latest of the earlier images. Any that follows is new, even if it recurs.
    """
    overlap = 0
    for count in range(1, len(earlier) + 1):
        if shown[:count] == earlier[-count:]:
            overlap = count
    return shown[overlap:]


def _items_in(observation: Any) -> list[Item]:
    """Returns an observation as one flat list of token ids and image chunks."""
    return [item for chunk in observation.chunks for item in getattr(chunk, "tokens", [chunk])]


def _text_in(items: list[Item], renderer: Any) -> str:
    """Decodes the tokens among the items, and skips the images."""
    pieces = []
    for is_text, run in groupby(items, lambda item: isinstance(item, int)):
        if is_text:
            pieces.append(renderer.tokenizer.decode(list(run)))
    return "".join(pieces)


def _images_in(items: list[Item]) -> list[Any]:
    """Returns the data of each image among the items.

    One that is only on Tinker's side has a location instead, which the scorer then refuses with its reason.
    """
    return [getattr(item, "data", None) or item.location for item in items if not isinstance(item, int)]
