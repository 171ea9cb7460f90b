"""Scores into a run until it is stopped, and prints the name of each group once `score` has returned."""

import sys
from itertools import count

from rubricate import Scorer, StoreError

folder, name, most = sys.argv[1:]
scorer = Scorer([{"check": "regex", "pattern": "cats"}], run=folder, evolve=True)
try:
    for number in count() if most == "endless" else range(int(most)):
        step = None if most == "endless" else number // 4
        scorer.score(f"{name} {number}", [f"cats {number} " * 50, "dogs"], group=f"{name}-{number}", step=step)
        print(f"{name}-{number}", flush=True)
except StoreError as error:
    sys.exit(str(error))
