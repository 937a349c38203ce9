"""What a check has found, and the remedy that fits it in the shell and in Python."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tfpacbayes.diagnostics.rows import Feature

_TOO_LOW = "Each is counted as new evidence, so the bound may be far too low."
_MOST_NAMED = 5


class Sign(NamedTuple):
    """A reason to doubt a bound.

    Attributes:
        kind: Which remedy fits.
        cause: What was seen, as a clause. Exports store it, so it quotes no cell.
        columns: The columns that the remedy names.
        across: Whether it lies between the counted rows and the training data.
    """

    kind: Literal[
        "copies", "interpolation", "near-copies", "stretches", "group", "leak", "identifier"
    ]
    cause: str
    columns: tuple[Feature, ...] = ()
    across: bool = False


def refusal(sign: Sign, *, shell: bool, grouped: bool) -> str:
    """The cause and its remedies. `grouped` says whether the user has given groups already."""

    def option(name: str, values: Sequence[str] = ()) -> str:
        if shell:
            return f"--{name}={shlex.quote(','.join(values))}" if values else f"--{name}"
        return f"{name}={list(values) or True}"

    cause = f"{sign.cause[0].upper()}{sign.cause[1:]}."
    names = [column.name for column in sign.columns]
    is_named = 0 < len(names) <= _MOST_NAMED and all(column.is_named for column in sign.columns)
    if sign.kind == "identifier":
        without = f", and pass {option('ignore', names)}" if shell else ""
        return (
            f"{cause} It may reveal the label here, as in a file that is sorted by class, and will "
            f"not in new data. Leave it out of the model's inputs{without}. If it is a true "
            f"feature, pass {option('use', names)}."
        )
    if sign.kind == "leak":
        without = option("ignore", names) if shell else "it from the inputs"
        return (
            f"{cause} If it is filled in after the outcome, it will not be there in service, and "
            f"the bound would be far too low: {'pass' if shell else 'remove'} {without}, and train "
            f"without it. If it is known before the outcome, pass {option('use', names)}."
        )
    group = "--group" if shell else "groups="
    if sign.kind == "group":
        remedy = f"pass {option('group', names)}" if shell else "pass that column as groups="
        if shell and not is_named:
            remedy = "save it as an array of its own, and name that with --group"
        if sign.across:
            remedy = f"train again with each of its values on one side only, and {remedy}"
        if grouped:
            remedy += " instead, or a column whose groups hold those of both"
        remedy = (
            "So the bound speaks at best of the values in this data, and may be far too low for a "
            f"new one. To certify for new ones, {remedy}."
        )
        if shell and is_named and sign.columns[0].in_table:
            recurring = option("categorical", names)
            remedy += f" If the same values recur in new data, as regions do, pass {recurring}."
    elif sign.across:
        remedy = (
            "The model has as good as seen them, so the bound may be far too low. Split the data "
            "before any oversampling or augmentation, with each person, object or recording on "
            f"one side only. Then train again, and name those with {group}."
        )
    elif sign.kind == "copies":
        remedy = f"{_TOO_LOW} Pass each original row once, without oversampling."
        if is_named:
            without = f"With {option('ignore', names)}" if shell else "Without those columns"
            remedy += f" {without}, they are recognised as copies."
    elif sign.kind == "interpolation":
        remedy = f"{_TOO_LOW} Pass only the original rows."
    elif sign.kind == "stretches":
        remedy = f"{_TOO_LOW} Name each row's person, recording or period with {group}."
    else:
        remedy = (
            f"{_TOO_LOW} If they come from oversampling or augmentation, pass only the originals. "
            f"If they come from one person, object or recording, name that with {group}."
        )
    return (
        f"{cause} {remedy} If you know that the {'groups' if grouped else 'rows'} are independent "
        f"all the same, pass {option('independent')}, and the certificate will say so."
    )
