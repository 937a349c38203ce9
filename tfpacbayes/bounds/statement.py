"""How a certificate's figures and paragraphs are printed."""

from __future__ import annotations

import decimal
import math
import textwrap

_WIDTH = 88
_HUNDREDTH_PERCENT = decimal.Decimal("0.0001")


def percent_up(fraction: float) -> str:
    """Formats a bound so that the printed figure is never smaller."""
    return f"{_decimal(fraction).quantize(_HUNDREDTH_PERCENT, decimal.ROUND_CEILING):.2%}"


def percent_down(fraction: float) -> str:
    """Formats a lower bound so that the printed figure is never larger."""
    return f"{_decimal(fraction).quantize(_HUNDREDTH_PERCENT, decimal.ROUND_FLOOR):.2%}"


def digits_up(value: float) -> str:
    """Formats a bound in any unit, rounded up to four digits."""
    return f"{decimal.Context(4, decimal.ROUND_CEILING).plus(_decimal(value)).normalize():,f}"


def rounded_up(count: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(0, math.floor(math.log10(max(count, 1))) - 1)
    return int(math.ceil(count / unit) * unit)


def _decimal(value: float) -> decimal.Decimal:
    return decimal.Decimal(repr(float(value)))  # So that a target of 0.1 stays 10.00%.


def confidence(delta: float) -> str:
    """Formats 1 - delta with all its digits."""
    with decimal.localcontext() as context:
        context.prec = 400
        return f"{((1 - _decimal(delta)) * 100).normalize():f}%"


def wrap(text: str, bullet: str = "") -> str:
    """Fills a paragraph to the width of the statement."""
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )


def comparison(holdout_bound: float) -> str:
    """Sets the hold-out bound apart from the guarantee."""
    return (
        "For comparison only, and no part of the guarantee: a plain hold-out bound on the same "
        f"examples gives {percent_up(holdout_bound)} for the network that the prior learned."
    )
