"""Runs ART's own `ruler` on the groups in standard input. It needs ART's environment."""

import asyncio
import json
import sys
from typing import Any

from art.rewards import ruler


async def scores(group: list[Any]) -> list[float] | None:
    try:
        return [each.score for each in await ruler(group, "openai/judge", {"api_base": sys.argv[1], "api_key": "none"})]
    except Exception:
        return None


async def main() -> None:
    print(json.dumps([await scores(group) for group in json.load(sys.stdin)]))


asyncio.run(main())
