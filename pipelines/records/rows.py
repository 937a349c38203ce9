"""The rows of the table of records."""

from __future__ import annotations

import dataclasses

from pipelines.records import recipes
from pipelines.records.recipes import DataFree, Learned

_MNIST = DataFree(wavelengths=(4, 8), cells=7, second_order_cells=3, epochs=80)
_DATA_FREE = {
    "mnist": _MNIST,
    "two-class": dataclasses.replace(_MNIST, hidden_units=16),
    "fashion": DataFree(
        wavelengths=(3, 6),
        cells=10,
        second_order_cells=3,
        whitening=0.5,
        epochs=80,
        learning_rate=0.01,
    ),
    "cifar10": DataFree(
        wavelengths=(3, 6), cells=6, second_order_cells=3, whitening=0.1, learning_rate=0.01
    ),
}
ROWS = {
    **_DATA_FREE,
    "mnist-draw": dataclasses.replace(_MNIST, one_draw=True),
    **{
        f"{name}-slab": dataclasses.replace(recipe, mixture=recipes.SPIKE_AND_SLAB)
        for name, recipe in _DATA_FREE.items()
    },
    "mnist-learned": Learned(
        wavelengths=(5,),
        cells=7,
        dropout=0.2,
        fraction=0.5,
        epochs=40,
        learning_rate=2e-3,
        augment=recipes.distort,
        development_digest="ab2ad2e8df0209b3",
    ),
    "fashion-learned": Learned(
        wavelengths=(3, 6),
        cells=8,
        dropout=0.4,
        fraction=0.7,
        epochs=30,
        learning_rate=1e-3,
        development_digest="592882be629004c3",
    ),
}
