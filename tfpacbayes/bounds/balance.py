"""What the bounds on each class imply where the classes have other shares."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.measures.classes import PrecisionGuarantee, RecallGuarantee
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.errors import CertificationError

_ROUNDING = 1e-12


@dataclasses.dataclass(frozen=True)
class AtBalance:
    """What a certificate guarantees at a balance of classes. It spends no further delta.

    Attributes:
        balance: The share of each class.
        error_bound: The most that the error can be there.
        guarantees: The recall and the precision of each class that has a share.
        delta: The probability that any of these fails, at any balance, or the certificate does.
        grouped: Whether the examples of a class are weighed so that its groups count alike.
        decision: The rule that the model answers by. If it abstains, all is about its best guess.
    """

    balance: Mapping[Any, float]
    error_bound: float
    guarantees: tuple[Guarantee, ...]
    delta: float
    grouped: bool
    decision: Decision

    def __str__(self) -> str:
        shares = ", ".join(f"{100 * share:g}% {name!r}" for name, share in self.balance.items())
        claim = (
            f"With probability at least {statement.confidence(self.delta)}, this model's error on "
            f"new data with {shares} is at most {statement.percent_up(self.error_bound)}. That "
            "assumes that the examples of each class stay as they were, and only their shares "
            f"change{'; within a class, all groups weigh the same' if self.grouped else ''}. With "
            "that probability, all of these hold too:"
        )
        listed = [statement.wrap(str(guarantee), "  - ") for guarantee in self.guarantees]
        return "\n".join(
            [statement.wrap(claim), *listed, statement.wrap(str(self.decision))]
        ).strip()


def bounds_at(
    balance: Mapping[Any, float],
    certified: Sequence[Guarantee],
    class_names: Sequence[str],
    size: int,
) -> tuple[float, tuple[Guarantee, ...]]:
    """The error's bound and the guarantees, for `size` classes whose names may be unknown.

    It reads only the bounds that a certificate states, since those hold together. Their rates would
    give tighter ones that do not: a worst class has paid for one class, and not for each.
    """
    if not size:
        raise CertificationError("A regression has no classes, and so no balance of them.")
    names: dict[Any, int] = {one.of: one.setting for one in certified if one.is_about_a_class}
    names |= {name: number for number, name in enumerate(class_names)}
    values = list(balance.values()) if isinstance(balance, Mapping) else []
    are_shares = all(isinstance(share, numbers.Real) and float(share) >= 0 for share in values)
    if not (are_shares and math.isclose(math.fsum(values), 1, abs_tol=1e-6)):
        raise ValueError(
            "Expected the classes with shares that add up to 1, such as {'fraud': 0.01, 'fine': "
            f"0.99}}, received {balance!r}."
        )
    shares = {name: float(share) / math.fsum(values) for name, share in balance.items() if share}
    errors = {}
    for name, number in _class_numbers(list(balance), names, size).items():
        found = [bound for one in certified if (bound := one.class_error(number)) is not None]
        if name in shares and not found:
            raise CertificationError(
                f"This certificate has no bound on the class {name!r}, and its overall error says "
                "nothing of another balance. Certify with measures=[Recall()] (in the shell, "
                "--measures=recall), which bounds each class."
            )
        errors[name] = min([1.0, *found])
    wrong = {name: share * errors[name] for name, share in shares.items()}
    # The errors on all classes add up to no more than their number times the balanced error.
    in_all = [size * one.bound for one in certified if one.measure == "balanced_error"]
    error = min([math.fsum(wrong.values()), *(max(shares.values()) * total for total in in_all)])
    guarantees: list[Guarantee] = []
    for name, share in shares.items():
        # At worst, every mistake on another class is a prediction of this one.
        right = share * (1 - errors[name])
        false = math.fsum(part for other, part in wrong.items() if other != name)
        precision = right and right / (right + false) * (1 - _ROUNDING)
        guarantees.append(RecallGuarantee(of=name, bound=1 - errors[name]))
        guarantees.append(PrecisionGuarantee(of=name, bound=precision))
    return min(1.0, error * (1 + _ROUNDING)), tuple(guarantees)


def _class_numbers(given: list[Any], names: Mapping[Any, int], size: int) -> dict[Any, int | None]:
    """None where the certificate does not name the class, so that only bounds on all apply."""
    spellings = {str(name).casefold(): number for name, number in names.items()}
    found = {name: names.get(name, spellings.get(str(name).casefold())) for name in given}
    known = [number for number in found.values() if number is not None]
    if len(found) - len(known) > size - len(set(names.values())) or len(set(known)) < len(known):
        listed = f", among them {list(names)[:20]}" if names else ""
        raise ValueError(f"Expected each class once, received {given}. There are {size}{listed}.")
    return found
