"""WritingBench: a `criteria_description`, with a description of each band of scores from "1-2" to "9-10"."""

import re
from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.read_options import Reading

_BAND = re.compile(r"(\d{1,3}) ?[-\u2013] ?\d{1,3}")


def entries(entry: Any, reading: Reading) -> list[Any] | None:
    if not isinstance(entry, Mapping) or entry.get("criteria_description") is None:
        return None
    bands = {key: int(band[1]) for key in entry if (band := _BAND.fullmatch(str(key))) and entry[key] is not None}
    rest = {"criterion" if key == "criteria_description" else key: entry[key] for key in entry if key not in bands}
    if not bands:
        return [rest]
    lowest, highest = min(bands.values()), max(bands.values())
    if len(set(bands.values())) < max(len(bands), 2):
        raise InputError("expected two or more bands that begin at different scores, such as '1-2' and '3-4'")
    levels = {(start - lowest) / (highest - lowest): entry[key] for key, start in bands.items()}
    return [rest | {"scoring_levels": levels}]
