"""The user's word on what no program can check."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tfpacbayes.checks import checked_declaration


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declarations:
    """Each one lifts a refusal or a price, and a certificate lists it among its assumptions.

    Attributes:
        natural_duplicates: Equal examples arose independently, and are no copies.
        independent: The rows, or their groups, are independent whatever they look like.
        prior_fixed: The prior's scales were fixed before the data was seen.
        random_subset: A part of what `fit` saw was not chosen for its labels or predictions.
        fitted_elsewhere: Whatever fitted the given weights saw none of these examples.
        use: Columns that are known before the outcome, however well they give it.
        recurring: Columns whose values recur in new data, so that they are no group.
    """

    natural_duplicates: bool = False
    independent: bool = False
    prior_fixed: bool = False
    random_subset: bool = False
    fitted_elsewhere: bool = False
    use: Sequence[str] = ()
    recurring: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool):
                value = checked_declaration(field.name, value)
            else:  # One column needs no list.
                value = (value,) if isinstance(value, str) else tuple(value)
            object.__setattr__(self, field.name, value)
