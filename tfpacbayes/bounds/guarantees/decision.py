"""How the certified predictor turns a network's outputs into an answer."""

from __future__ import annotations

import dataclasses
from typing import Literal

from tfpacbayes.checks import check_count

Rule = Literal["largest", "threshold", "abstain", "least_cost", "tolerance"]
_SENTENCES = {
    "largest": "",
    "threshold": "It predicts class {of!r} exactly where that class's probability is above {at}.",
    "abstain": (
        "It abstains unless its best guess has a probability above {at}. Any guarantee that "
        "does not speak of answering is about that guess, on all examples."
    ),
    "least_cost": "It predicts the class with the least expected cost.",
    "tolerance": "",
}
_DEPENDENT = {
    "abstain": ("answered", "error_when_answering"),
    "tolerance": ("within", "slice_error"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decision:
    """An export applies it. By default, the largest output wins.

    Attributes:
        rule: Its kind. For a regression it is "tolerance", which changes no prediction.
        threshold: The probability to exceed, or the largest miss that is no error.
        favoured: For "threshold", the number of the class that it is about.
        of: That class's name.
        costs: For "least_cost", a row for each true class and a column for each prediction.
        candidates: How many thresholds it was chosen among with the counted examples.
    """

    rule: Rule = "largest"
    threshold: float = 0.0
    favoured: int | None = None
    of: str | int | None = None
    costs: tuple[tuple[float, ...], ...] = ()
    candidates: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "costs", tuple(map(tuple, self.costs)))
        check_count("candidates", self.candidates, minimum=1)
        if self.rule not in _SENTENCES:
            raise ValueError(f"Expected a rule among {list(_SENTENCES)}, got {self.rule!r}.")

    def price_for(self, measure: str) -> int:
        """What a measure's delta is divided by, because its value depends on the threshold."""
        return self.candidates if measure in _DEPENDENT.get(self.rule, (measure,)) else 1

    def __str__(self) -> str:
        return _SENTENCES[self.rule].format(of=self.of, at=f"{self.threshold:.15g}")
