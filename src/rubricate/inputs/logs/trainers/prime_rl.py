"""prime-rl's folders, `rollouts/step_N/{train,eval}/{all,effective}/traces.jsonl`. The rows are verifiers' episodes."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path


@lru_cache(16)
def run_folder(file: Path) -> Path:
    """Returns the folder of a file's run. prime-rl files each episode under the step at which it ended."""
    place = file.resolve()
    if place.parent.name not in ("all", "effective"):
        return file.parent
    return place.parents[3] if place.match("step_*/*/*/*") else place.parents[1]


def copies_among(files: Collection[Path]) -> set[Path]:
    """Returns the files in `effective` whose episodes are also in a file in `all`.

    `all` has every episode. `effective` repeats those that were trained on.
    """
    complete = {(run_folder(file), file.name) for file in files if file.parent.name == "all"}
    return {file for file in files if file.parent.name == "effective" and (run_folder(file), file.name) in complete}
