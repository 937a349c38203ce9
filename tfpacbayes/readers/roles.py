"""Says what each column of a table, or each array of an .npz file, is for."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.names import fold, match_names, quote, quote_all
from tfpacbayes.data.schema import TEXT, Column, Kind, Schema
from tfpacbayes.errors import DataError

_SPLIT = r"(?P<split>train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)"
# Only x and y may touch the split's name, or "interval" and "values" would match.
_SPLIT_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_SPLIT}(?:[-_. ]|(?=[xy]?$))(?P<rest>.*)",
        rf"(?P<rest>.*)[-_. ]{_SPLIT}",
        rf"(?P<rest>[xy]){_SPLIT}",
    )
]


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_data`, and whether the rows are read only `to_predict` them.

    Rows to predict are all kept, in order, and any of them may lack a label.
    """

    label: str | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    schema: Schema = dataclasses.field(default_factory=Schema)
    skip_unlabelled: bool = False
    group: str | None = None
    slices: tuple[str, ...] = ()
    regression: bool = False
    to_predict: bool = False
    text: tuple[str, ...] = ()
    detect_text: bool = False
    sheet: str | None = None
    id: tuple[str, ...] = ()  # What identifies each row to predict.


class Roles(NamedTuple):
    """The positions of a file's columns or arrays, by what they are for.

    Attributes:
        label: It is None only if rows to predict have no labels.
        inputs: What each holds, or None if that is to be found out.
        group: What says which rows belong together.
        slices: Those within whose values the error is certified. They may be inputs too.
        ignored: Those that the user leaves out.
        spare: Those that the model does not take, and that are neither the label nor the group.
        ids: Those that are carried to the predictions.
        group_is_optional: Whether rows to predict may do without their groups.
    """

    label: int | None
    inputs: dict[int, Kind | None]
    group: int | None
    slices: list[int]
    ignored: list[int]
    spare: list[int]
    ids: Sequence[int] = ()
    group_is_optional: bool = False

    def conventions(self, names: Sequence[str], skipped: int) -> Conventions:
        """The roles by the file's `names`, after so many rows without a label were `skipped`."""
        return Conventions(
            label=None if self.label is None else names[self.label],
            group=None if self.group is None else names[self.group],
            ignored=tuple(names[position] for position in self.ignored),
            skip_unlabelled=skipped > 0,
        )


class NameFinder(NamedTuple):
    """Finds the names that users type among those of a file's columns or arrays.

    Attributes:
        names: The file's own. An empty one stands for a column that holds no data.
        title: What messages call the file.
        kind: What they call each of the names.
    """

    names: Sequence[str]
    title: object
    kind: str

    def find(self, wanted: Sequence[str], wanted_by: str) -> list[int]:
        """The position of each name, which must mean exactly one."""
        matches = match_names(wanted, self.names)
        for name, found in zip(wanted, matches, strict=True):
            if not (found and name.strip()):
                by_fold = {fold(own): own for own in self.names}
                close = difflib.get_close_matches(fold(name), filter(None, by_fold), n=1)
                hint = f" Did you mean {quote(by_fold[close[0]])}?" if close else ""
                raise self.error(f"has no {self.kind} {quote(name)}, for {wanted_by}.", hint)
            if len(found) > 1:
                raise DataError(
                    f"{self.title} has several {self.kind}s like {quote(name)}, for {wanted_by}: "
                    f"{quote_all(self.names[position] for position in found)}. Spell it as the "
                    "file does."
                )
        return [position for (position,) in matches]

    def find_inputs(self, columns: Sequence[Column]) -> dict[int, Kind | None]:
        """Where a model's columns are, and what each holds."""
        kinds: dict[int, Kind | None] = {}
        positions = self.find([column.name for column in columns], "the model")
        for position, (name, kind) in zip(positions, columns, strict=True):
            if position in kinds:
                raise DataError(
                    f"{self.title} has one {self.kind} like {quote(name)}, but the model takes "
                    "two whose names differ only in letter case. Add the other."
                )
            kinds[position] = kind
        return kinds

    def error(self, problem: str, hint: str = "") -> DataError:
        """Says what the file lacks, and which names it has."""
        names = quote_all(filter(None, self.names))
        return DataError(f"{self.title} {problem} Its {self.kind}s are: {names}.{hint}")


def as_names(given: Iterable[str]) -> tuple[str, ...]:
    """The columns of an option, which may name just one."""
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def assign_roles(
    finder: NameFinder,
    positions: Iterable[int],
    options: ReadOptions,
    *,
    label_names: Sequence[str],
    model_inputs: Sequence[Column] | None,
    input_count: int,
) -> Roles:
    """Follows the user's flags and the model. Any other column is an input, or else the label.

    Args:
        finder: The file's names.
        positions: Those of the columns that may get a role without being named.
        options: What the user has named.
        label_names: The usual names of a label.
        model_inputs: What the model takes, if it knows the names.
        input_count: How many columns it takes otherwise. It matters only for rows to predict.
    """
    inputs = finder.find_inputs(model_inputs or ())
    group_is_optional = options.to_predict and options.group is None
    options = _with_remembered_roles(options, finder, inputs)
    ignored = set(finder.find(options.ignore, "--ignore"))
    ids = finder.find(options.id, "--id")
    categorical = set(finder.find(options.categorical, "--categorical"))
    text = set(finder.find(options.text, "--text"))
    group = None if options.group is None else finder.find([options.group], "--group")[0]
    # When predicting, the slices come from the certificate, and new data need not have them.
    known = set(map(fold, finder.names))
    wanted = [name for name in options.slices if fold(name) in known or not options.to_predict]
    slices = finder.find(wanted, "--slices")
    left = [i for i in positions if i not in ignored and i not in inputs and i not in ids]
    usual = [i for i in left if fold(finder.names[i]) in label_names]
    unnamed = [i for i in left if i not in (group, *slices)]

    label: int | None
    if options.label is not None:
        (label,) = finder.find([options.label], "--label")
    elif options.to_predict:
        # A column called y is an input if the model could not do without it.
        has_spare = bool(inputs) or len(set(left) - {group}) > input_count
        label = usual[0] if has_spare and len(usual) == 1 and usual != [group] else None
    elif inputs and len(unnamed) == 1:
        label = unnamed[0]
    elif len(usual) == 1:
        label = usual[0]
    else:
        raise finder.error(
            f"has no obvious label. Which {finder.kind} is it? Name it with --label=NAME."
        )

    has_model = bool(inputs or options.schema.input_shape)
    for clash, reason in (
        (ignored & {label}, "is the label, so --ignore cannot name it"),
        ({label} & {group}, "is the label, so --group cannot name it"),
        (inputs.keys() & {label}, "is an input of the model, so --label cannot name it"),
        (inputs.keys() & ignored, "is an input of the model, so --ignore cannot name it"),
        (
            {i for i in categorical if inputs.get(i) in (False, TEXT)},
            "is a number or text to the model, so --categorical cannot name it",
        ),
        (text & categorical, "cannot be in both --text and --categorical"),
        (text & {label, group, *ignored}, "is no feature, so --text cannot name it"),
        (
            {i for i in text if has_model and inputs.get(i) != TEXT},
            "is no text to the model, so --text cannot name it",
        ),
    ):
        for position in sorted(i for i in clash if i is not None):
            raise DataError(f"The {finder.kind} {quote(finder.names[position])} {reason}.")

    left = [i for i in left if i not in (label, group)]
    if not inputs:
        inputs = {i: TEXT if i in text else True if i in categorical else None for i in left}
        left = []
    return Roles(
        label, inputs, group, slices, sorted(ignored - {group}), left, ids, group_is_optional
    )


def _with_remembered_roles(
    options: ReadOptions, finder: NameFinder, inputs: Iterable[int]
) -> ReadOptions:
    """Adds the roles that the file's columns had in training, unless the user gives them others."""
    named = [name for name in (options.label, options.group, *options.ignore) if name is not None]
    taken = {*inputs, *itertools.chain(*match_names(named, finder.names))}

    def usable(*names: str | None) -> list[str]:
        given = [name for name in names if name]
        pairs = zip(given, match_names(given, finder.names), strict=True)
        return [name for name, found in pairs if len(found) == 1 and found[0] not in taken]

    known = options.schema.conventions
    return dataclasses.replace(
        options,
        label=options.label or min(usable(known.label), default=options.label),
        group=options.group or min(usable(known.group), default=options.group),
        ignore=(*options.ignore, *usable(*known.ignored)),
    )


def split_of(name: str) -> tuple[str | None, str]:
    """Parts a name such as x_train into "train", "test", "validation" or None, and the rest."""
    for form in _SPLIT_FORMS:
        match = form.fullmatch(name)
        if match:
            splits = {"tr": "train", "te": "test", "va": "validation"}
            return splits[match["split"][:2].lower()], match["rest"]
    return None, name
