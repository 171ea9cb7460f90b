"""WritingBench: a `criteria_description`, with a description of each band of scores from "1-2" to "9-10"."""

import re
from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError
from rubricate.inputs.read_options import ReadOptions

_BAND = re.compile(r"(\d{1,3}) ?[-\u2013] ?\d{1,3}")


def entries(entry: Any, reading: ReadOptions) -> list[Any] | None:
    """Returns a WritingBench criterion with its bands as scoring levels from 0 to 1, or None for other data.

    A band is a range of scores, such as "1-2", that is the key of its description.
    """
    if not isinstance(entry, Mapping) or entry.get("criteria_description") is None:
        return None
    band_starts = {}
    converted = {}
    for key, value in entry.items():
        band = _BAND.fullmatch(str(key))
        if band and value is not None:
            band_starts[key] = int(band[1])
        elif key == "criteria_description":
            converted["criterion"] = value
        else:
            converted[key] = value
    if not band_starts:
        return [converted]
    lowest = min(band_starts.values())
    highest = max(band_starts.values())
    if len(band_starts) < 2 or len(set(band_starts.values())) < len(band_starts):
        raise InputError("expected two or more bands that begin at different scores, such as '1-2' and '3-4'")
    levels = {(start - lowest) / (highest - lowest): entry[key] for key, start in band_starts.items()}
    return [converted | {"scoring_levels": levels}]
