"""One rank of `rubricate cotrain` on a tiny model, which can write no rubric unaided."""

import json
import sys

from rubricate.cli.app import main
from rubricate.core import Criterion, Rubric
from rubricate.training.cotraining import reward
from rubricate.writing import shape, writer

# Left to itself, a model with random weights fills every string.
SHORT_SCHEMA = json.loads(
    json.dumps(shape.SCHEMA_IN_PROCESS).replace("240", "12").replace("160", "2").replace(": 5", ": 2")
)


def any_reply_as_rubric(reply):
    return Rubric((Criterion(f"It says {reply}"),), 1)


if __name__ == "__main__":
    reward.rubric_in, writer.SCHEMA_IN_PROCESS = any_reply_as_rubric, SHORT_SCHEMA
    sys.argv[1:1] = ["cotrain"]
    main()
