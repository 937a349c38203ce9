"""Which examples belong together, such as the rows of one patient."""

from __future__ import annotations

import collections
import hashlib
import re
import string
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfpacbayes.data.given import GivenGroups, GivenInputs, is_frame
from tfpacbayes.data.names import name_of, quote, quote_all
from tfpacbayes.errors import CertificationError

GroupIds = NDArray[np.uint64]
Owners = NDArray[np.integer]  # Who each row is about, as numbers.

FEWEST_ROWS = 5  # The owners that a category or a number needs, to be stored; see `anonymity`.
MISSING_SLICE = "missing"
NO_NAMES = ("", "nan", "<NA>", "NaT")
_MARKS = re.compile("[\u00ad\u0300-\u036f\u200b-\u200f\u2060\ufeff]")  # Accents and invisibles.
_SEPARATORS = re.compile(r"(?<=\w)[-\u2010-\u2015_\s]+(?=\w)")
_NEEDLESS_SPACE = re.compile(r"(?<!\d) +| +(?!\d)")  # 1-12 is not 11-2.
_LEADING_ZEROS = re.compile(r"(?<!\d)(?<!\d[.,])0+(?=\d)")
_CASE_CHANGES = re.compile("[a-z][A-Z]")
_MOST_CASE_CHANGES = 52  # Names such as patientA and siteB have fewer kinds than random ones.
_FALSE_ALARM = 1e-4


def names_of(values: Any, what: str) -> NDArray[np.str_]:
    """One name for each example. 7, 7.0 and "7" are the same."""
    values = np.asarray(values)
    if not values.ndim or values.size != len(values):
        raise CertificationError(
            f"Expected {what} with one value for each example, received shape {values.shape}."
        )
    given = (values.astype(str) if values.dtype.kind in "fM" else values).reshape(-1).tolist()
    names = {value: name_of(value) for value in set(given)}
    return np.array([names[value] for value in given], str)


def group_ids(values: Any, *, already_certified: bool = False) -> GroupIds:
    """Eight bytes for each example that depend on the name of its group alone.

    Two spellings of one name are refused, or only warned of if a certificate has counted both.
    """
    names, positions = np.unique(names_of(values, "groups"), return_inverse=True)
    unnamed = np.isin(names, NO_NAMES)[positions]
    if unnamed.any():
        raise CertificationError(
            f"Example {unnamed.argmax()} has no group. Fill it in, or remove the example."
        )
    problem = two_spellings(names.tolist())
    if problem and not already_certified:
        raise CertificationError(problem)
    if problem:
        warnings.warn(f"The certificate may be false. {problem}", stacklevel=2)
    digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in names)
    return np.frombuffer(digests, "<u8")[positions]


def two_spellings(names: Sequence[str]) -> str | None:
    """What to say if two of these distinct names may be one group's."""
    is_random = len(set(_CASE_CHANGES.findall(" ".join(names)))) > _MOST_CASE_CHANGES
    is_one_width = len(set(map(len, names))) == 1  # Then no zero or separator was left out.
    spellings = collections.defaultdict(list)
    for name in names:
        key = _MARKS.sub("", unicodedata.normalize("NFKD", name)).casefold()
        key = _SEPARATORS.sub(" ", key)
        if not is_one_width:
            key = _NEEDLESS_SPACE.sub("", _LEADING_ZEROS.sub("", key))
        spellings[key].append(name)
    alike = [found for found in spellings.values() if len(found) > 1]
    if is_random and alike and _collide_by_chance(names):
        alike = [found for found in alike if len({name.lower() for name in found}) > 1]
    if not alike:
        return None
    others = f", as do {len(alike) - 1:,} more sets of names" if len(alike) > 1 else ""
    return (
        f"The groups {quote(alike[0][0])} and {quote(alike[0][1])} differ only in their spelling"
        f"{others}. One group that is counted as two makes the bound too low. If they are the "
        "same, spell them alike. If they are not, rename one, or number all groups, as "
        "pandas.factorize does."
    )


def _collide_by_chance(names: Sequence[str]) -> bool:
    """Whether about as many names are equal when capitals stand for other letters than theirs."""
    small, collisions = string.ascii_lowercase, []
    for shift in range(len(small)):
        lowering = str.maketrans(small.upper(), small[shift:] + small[:shift])
        collisions.append(len(names) - len({name.translate(lowering) for name in names}))
    # Twice the mean, since identifiers from a counter use some letters more than others.
    expected = 2 * np.mean(collisions[1:])
    return bool(collisions[0] and special.pdtrc(collisions[0] - 1, expected) > _FALSE_ALARM)


def take_groups(
    x: GivenInputs, groups: GivenGroups, *, already_certified: bool = False
) -> tuple[Any, GroupIds | None]:
    """The inputs without the column that `groups` may name, and each example's group."""
    if isinstance(groups, str):
        if not (is_frame(x) and groups in x.columns):
            has = (
                f"it has {quote_all(map(str, x.columns))}" if is_frame(x) else "it is no DataFrame"
            )
            raise CertificationError(
                f"groups={groups!r} names no column of x: {has}. Pass each example's group instead."
            )
        x, groups = x.drop(columns=groups), x[groups]
    return x, None if groups is None else group_ids(groups, already_certified=already_certified)


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, which without the counts is fifty times slower on values that mostly differ."""
    return np.unique(values, return_counts=True)[0]


def unit_numbers(groups: GroupIds | None, rows: int) -> NDArray[np.int64]:
    """Numbers each row's independent unit from 0: its group, or else the row itself."""
    return np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]


def commonest(values: np.ndarray, owners: Owners) -> np.ndarray:
    """The values that enough owners have, the commonest first."""
    distinct, counts = np.unique(once_for_each_owner(values, owners)[0], return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[: np.sum(counts >= FEWEST_ROWS)]]


def once_for_each_owner(values: np.ndarray, owners: Owners) -> tuple[np.ndarray, Owners]:
    """The distinct pairs of a value and an owner, by value."""
    order = np.lexsort((owners, values))
    values, owners = values[order], owners[order]
    is_new = np.ones(len(values), bool)
    is_new[1:] = (values[1:] != values[:-1]) | (owners[1:] != owners[:-1])
    return values[is_new], owners[is_new]
