"""Group rewards for the Tinker cookbook's RL loop. docs/trainers.md describes them."""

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
    """Returns what `EnvGroupBuilder.compute_group_rewards` has to: a reward and metrics for each trajectory."""
    if not trajectory_group:
        return []
    samples = [_sample(trajectory, renderer) for trajectory in trajectory_group]
    if "prompt" in fields:
        samples = [sample | {"prompt": fields["prompt"]} for sample in samples]
    rewards = await adapter_of(scorer).arewards(**arguments_for(samples) | fields)
    return [(value, dict(rewards.metrics)) for value in rewards.values]


def _sample(trajectory: Any, renderer: Any) -> dict[str, Any]:
    transitions = trajectory.transitions
    opening = _items(transitions[0].ob if transitions else trajectory.final_ob)
    prompt, marks = prompt_messages(_text(opening, renderer))
    response, seen = [], opening
    for number, transition in enumerate(transitions):
        shown = _items(transition.ob)
        if number:
            response += _environments_turns(seen, shown, renderer)
        if transition.ac.tokens:
            response.append(_policys_turn(transition.ac.tokens, renderer))
        seen = shown + list(transition.ac.tokens)
    return {"prompt": prompt, "response": response or "", "thinking_marks": marks, "images": _images(opening) or None}


def _policys_turn(tokens: list[int], renderer: Any) -> dict[str, Any]:
    """A call that the renderer could not read is judged as text."""
    message, _ = renderer.parse_response(tokens)
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    parts += [{"type": "text", "text": call.raw_text} for call in message.get("unparsed_tool_calls", ())]
    calls = [call.model_dump() for call in message.get("tool_calls", ())]
    return {"role": "assistant", "content": parts, "tool_calls": calls}


def _environments_turns(seen: list[Item], shown: list[Item], renderer: Any) -> list[dict[str, Any]]:
    """A renderer may write the history anew, as when it drops old thinking. What is new is then at the end."""
    if shown[: len(seen)] == seen:
        turns = turns_between(_text(shown[len(seen) :], renderer))
    else:
        turns = turns_between(_text(shown, renderer), has_history=True)
    if images := _after_the_overlap(_images(seen), _images(shown)):
        turns.append({"role": "user", "content": [{"type": "image", "image": image} for image in images]})
    return turns


def _after_the_overlap(earlier: list[Any], shown: list[Any]) -> list[Any]:
    """An observation may open with the latest of the earlier images. Any that follows is new, even if it recurs."""
    kept = max(count for count in range(len(earlier) + 1) if shown[:count] == earlier[len(earlier) - count :])
    return shown[kept:]


def _items(observation: Any) -> list[Item]:
    return [item for chunk in observation.chunks for item in getattr(chunk, "tokens", [chunk])]


def _text(items: list[Item], renderer: Any) -> str:
    runs = (list(run) for is_text, run in groupby(items, lambda item: isinstance(item, int)) if is_text)
    return "".join(map(renderer.tokenizer.decode, runs))


def _images(items: list[Item]) -> list[Any]:
    """One that is only on Tinker's side has a location, which the scorer then refuses with its reason."""
    return [getattr(item, "data", None) or item.location for item in items if not isinstance(item, int)]
