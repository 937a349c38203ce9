"""Checks of the options that many functions share."""

from __future__ import annotations

import numbers
from typing import Literal

import numpy as np


def check_delta(delta: float) -> None:
    """Raises ValueError unless `delta` is a probability of failure."""
    if not isinstance(delta, numbers.Real) or not 0 < delta < 1:
        raise ValueError(
            f"Expected delta strictly between 0 and 1, received {delta!r}. "
            "It is the probability that the bound fails: use 0.05 for 95% confidence."
        )


def check_count(name: str, value: int, *, minimum: int) -> None:
    """Raises ValueError unless `value` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise ValueError(
            f"Expected {name} to be an integer of at least {minimum}, received {value!r}."
        )


def checked_declaration(name: str, value: object) -> bool:
    """Returns True or False, and refuses all else: the word "false" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"Expected {name} to be True or False, not {value!r}.")
    return bool(value)


def checked_public_weights(value: object) -> bool | Literal["frozen"]:
    """Returns True, False or "frozen". Any other word would count as the widest declaration."""
    if not isinstance(value, str):
        return checked_declaration("public_weights", value)
    if value != "frozen":
        raise ValueError(f'Expected public_weights to be True, False or "frozen", not {value!r}.')
    return "frozen"


def check_rate(name: str, value: float) -> None:
    """Raises ValueError unless `value` lies in [0, 1]."""
    if not 0 <= value <= 1:
        raise ValueError(f"Expected {name} in [0, 1], received {value}.")


def check_share(name: str, value: float) -> None:
    """Raises ValueError unless `value` lies strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < value < 1:
        raise ValueError(
            f"Expected {name} between 0 and 1, such as 0.8 for 80%, received {value!r}."
        )
