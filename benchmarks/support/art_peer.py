"""Runs ART's own `ruler` on the groups in standard input. It needs ART's environment."""

import asyncio
import json
import sys
from typing import Any

from art.rewards import ruler

# A real server writes ten answers in little more time than one.
AT_ONCE = 10


async def scores(group: list[Any]) -> list[float] | None:
    try:
        return [
            each.score
            for each in await ruler(
                group, "openai/judge", {"api_base": sys.argv[1], "api_key": "none", "timeout": 3600}
            )
        ]
    except Exception:
        return None


async def main() -> None:
    groups = json.load(sys.stdin)
    batches = (groups[at : at + AT_ONCE] for at in range(0, len(groups), AT_ONCE))
    print(json.dumps([each for batch in batches for each in await asyncio.gather(*map(scores, batch))]))


asyncio.run(main())
