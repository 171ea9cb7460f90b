"""Rewards as people read them."""

# Anything smaller is what floating-point arithmetic leaves of 0.
_DECIMALS = 12


def readable(value: float | None) -> str:
    """Returns two decimals, or three significant digits for a small value: 0.94, 12.00, 0.00104."""
    if value is None:
        return "none"
    value = round(value, _DECIMALS)
    if value == 0:
        return "0.00"
    return f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.3g}"


def significant(value: float | None, digits: int) -> float | None:
    """Returns the value with so many significant digits. Unlike `round`, it never turns a small one into 0."""
    return None if value is None else float(f"{value:.{digits}g}")
