"""Keeps a search's chosen values from making a model that does not pay for the search."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection
from types import CodeType
from typing import Any, NoReturn

import keras_tuner as kt

from tfpacbayes.errors import CertificationError
from tfpacbayes.tuning.accounting import is_scale
from tfpacbayes.tuning.oracles import Value


def _refuse() -> NoReturn:
    raise CertificationError(
        "A search chose these hyperparameters, and a model from your own function would not pay "
        "for it. Call tuner.hypermodel.build(hp), which is tuner.build(hp). Or pass hp.copy(), and "
        "certify that model with candidates=tuner.candidates."
    )


def _only_if_free(ask: Callable[..., Value]) -> Callable[..., Value]:
    def guarded(self: SearchedValues, name: str, *args: Any, **kwargs: Any) -> Value:
        return ask(self, name, *args, **kwargs) if name in self._free else _refuse()

    return guarded


class SearchedValues(kt.HyperParameters):
    """Values that the data chose. Anyone may read them, except the function that was searched.

    `hp.Choice` and the like answer only for what concerns training, as a `HyperModel.fit` asks.
    """

    _free: Collection[str] = ()
    _build: CodeType | None = None

    @classmethod
    def of(cls, hp: kt.HyperParameters, paid: Collection[str], build: object) -> SearchedValues:
        """A guarded copy."""
        guarded: SearchedValues = cls.from_config(hp.get_config())
        # They are asked for without their scopes.
        names = {entry.name: entry.name.rpartition("/")[2] for entry in hp.space}
        priced = {short for name, short in names.items() if name in paid or is_scale(name)}
        guarded._free = set(names.values()) - priced
        guarded._build = getattr(getattr(build, "func", build), "__code__", None)
        return guarded

    @property
    def values(self) -> dict[str, Value]:
        """Every read passes here, also `hp["units"]`, which `build` may use in place of asking."""
        if any(
            frame.f_code is self._build for frame, _ in traceback.walk_stack(inspect.currentframe())
        ):
            _refuse()
        return self._values

    @values.setter
    def values(self, values: dict[str, Value]) -> None:
        self._values = values

    Boolean = _only_if_free(kt.HyperParameters.Boolean)
    Choice = _only_if_free(kt.HyperParameters.Choice)
    Fixed = _only_if_free(kt.HyperParameters.Fixed)
    Float = _only_if_free(kt.HyperParameters.Float)
    Int = _only_if_free(kt.HyperParameters.Int)
