"""What the user wants certified, as far as it changes what a learner should do."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Aim:
    """It only steers training, so no certificate depends on it. The default is the overall error.

    Attributes:
        rare_class: The class whose recall or precision is to be certified.
        balanced: Whether every class matters alike, as in balanced error or the worst class.
        abstains: Whether the model will answer only where it is confident.
        tolerance: In regression, the largest miss that is no error, in the label's units.
        miss_share: Without a tolerance, the share of misses that the smallest one is sought for.
    """

    rare_class: int | None = None
    balanced: bool = False
    abstains: bool = False
    tolerance: float | None = None
    miss_share: float = 0.1


OVERALL_ERROR = Aim()
