"""Whether a small vision judge prefers a right description (`quality`), and what a step's images take (`memory`)."""

import argparse
import base64
import random
from itertools import product

from benchmarks.speed.step_worker import peak_mib
from benchmarks.support.instant_server import instant_server
from rubricate import Scorer
from tests.pictures import asking, drawn

# The choice of prompts was made on red, blue, green and yellow.
COLOURS, SHAPES = ("orange", "purple", "black", "pink"), ("circle", "square")
PROMPTS, ROLLOUTS, IMAGE_BYTES = 512, 8, 2**20


def quality(options: argparse.Namespace) -> None:
    """Each picture's description is set against one with another colour, and one with the other shape."""
    wins = {"colour": 0, "shape": 0}
    with Scorer("The reply describes the image correctly.", options.judge, dtype=options.dtype, guard=False) as scorer:
        for (at, colour), shape in product(enumerate(COLOURS), SHAPES):
            described = [(colour, shape), (COLOURS[at - 1], shape), (colour, SHAPES[shape == SHAPES[0]])]
            replies = [f"It shows a {' '.join(words)}." for words in described]
            right, *wrong = scorer.score("Describe the image.", replies, images=[drawn(colour, shape)])
            for fault, score in zip(wins, wrong, strict=True):
                wins[fault] += right.reward > score.reward
    print(f"Of {len(COLOURS) * len(SHAPES)} pictures, the right description beats one with a wrong: {wins}")


def memory(options: argparse.Namespace) -> None:
    """The peak is the whole process's, with the caller's own copy of the images. Noise stands in for their pixels."""
    chance = random.Random(0)
    urls = (f"data:image/png;base64,{base64.b64encode(chance.randbytes(IMAGE_BYTES)).decode()}" for _ in range(PROMPTS))
    groups = [{"prompt": asking(url), "responses": [f"Reply {n}" for n in range(ROLLOUTS)], "step": 0} for url in urls]
    with instant_server() as url, Scorer("It describes the image.", "instant", base_url=url, run=options.run) as scorer:
        scored = scorer.score_groups(groups)
    unscored = sum(score.reward is None for scores in scored for score in scores)
    print(f"A peak of {peak_mib():,} MiB, with {unscored} unscored")


def main() -> None:
    measures = {measure.__name__: measure for measure in (quality, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--judge", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--run", help="For `memory`: a folder to record in.")
    options = parser.parse_args()
    measures[options.measure](options)


if __name__ == "__main__":
    main()
