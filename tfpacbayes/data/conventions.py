"""How the training data was laid out and written, so that later data is read in the same way."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

DateOrder = Literal["day first", "month first"]
LabelType = Literal["text", "bool", "int", "float"]
# Beside the units that cells spell out. A share is 0.12 in a cell that a workbook shows as 12%.
DATE, SHARE = "date", "share of 1"


class Notation(NamedTuple):
    """How one column was written. A field is None if the data did not show it.

    Attributes:
        decimal_mark: A point or a comma.
        separator: What parted the cells of the file that had this mark.
        date_order: Which of the day and the month came first.
        unit: A currency or a unit, `DATE` or `SHARE`. It is None for bare numbers.
        is_small: Whether most numbers but zero lay within ±1, as shares do.
        dates_end: For dates, a round number of days since 1970 that few lay beyond.
        gaps: How many of its cells were missing.
    """

    decimal_mark: str | None = None
    separator: str | None = None
    date_order: DateOrder | None = None
    unit: str | None = None
    is_small: bool | None = None
    dates_end: int | None = None
    gaps: Literal["none", "some", "all"] | None = None

    def updated(self, later: Notation) -> Notation:
        """What is known after more data."""
        known = {name: value for name, value in self._asdict().items() if value is not None}
        if later.gaps and self.gaps not in (None, later.gaps):
            known["gaps"] = "some"
        return later._replace(**known)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conventions:
    """The part of a `Schema` that no layer needs. An export of an earlier release has none.

    Attributes:
        notations: Of each feature of a table, and of a regression's label, by name.
        label: The column or array that held the labels.
        label_type: What the classes' names were, before they became text.
        group: The column or array that held the groups.
        ignored: Those that the user left out.
        skip_unlabelled: Whether rows without a label were left out.
        sheet: That of a workbook, if the user named it.
    """

    notations: Mapping[str, Notation] = dataclasses.field(default_factory=dict)
    label: str | None = None
    label_type: LabelType | None = None
    group: str | None = None
    ignored: tuple[str, ...] = ()
    skip_unlabelled: bool = False
    sheet: str | None = None

    @classmethod
    def of(cls, y: object, groups: object) -> Conventions:
        """What the arguments `y` and `groups` show, if they are named columns or booleans."""
        label, group = (
            name if isinstance(name, str) else None
            for name in (getattr(y, "name", None), getattr(groups, "name", groups))
        )
        is_bool = str(getattr(y, "dtype", "")).startswith("bool")
        return cls(label=label, group=group, label_type="bool" if is_bool else None)

    @property
    def empty_columns(self) -> list[str]:
        """Those that never had a value, and so have taught the model nothing."""
        return [name for name, notation in self.notations.items() if notation.gaps == "all"]

    def updated(self, later: Conventions) -> Conventions:
        """What is known after more data. The roles are the latest."""
        notations = dict(self.notations)
        for name, found in later.notations.items():
            notations[name] = notations[name].updated(found) if name in notations else found
        roles = {name: value for name, value in vars(later).items() if value}
        roles["notations"] = notations
        return dataclasses.replace(self, **roles)

    def without_empty_columns(self) -> Conventions:
        """The same, where the model may have been trained on other rows than these came from."""
        empty = set(self.empty_columns)
        notations = {name: found for name, found in self.notations.items() if name not in empty}
        return dataclasses.replace(self, notations=notations)

    def to_config(self) -> dict[str, Any]:
        """Describes what is known, in plain JSON."""
        notations = {
            name: {key: value for key, value in found._asdict().items() if value is not None}
            for name, found in self.notations.items()
        }
        fields = {**vars(self), "notations": notations, "ignored": list(self.ignored)}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_config(cls, config: Mapping[str, Any] | None) -> Conventions:
        """Undoes `to_config`."""
        fields = dict(config or {})
        notations = {name: Notation(**one) for name, one in fields.pop("notations", {}).items()}
        return cls(notations=notations, ignored=tuple(fields.pop("ignored", ())), **fields)


def conventions_of(model: Any) -> Conventions:
    """What a Keras model knows of its data, or else what its `Columns` layer does."""
    found = (getattr(holder, "conventions", None) for holder in (model, *model.layers))
    return next((one for one in found if isinstance(one, Conventions)), Conventions())


def is_small(values: np.ndarray) -> bool | None:
    """See `Notation`."""
    sizes = np.abs(values)
    sizes = sizes[sizes > 0]
    return bool(np.median(sizes) <= 1) if len(sizes) else None
