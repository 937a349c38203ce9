"""Two-class MNIST, as in Dziugaite and Roy (2017) and MacAulay (2019)."""

from __future__ import annotations

import dataclasses

import numpy as np

from tfpacbayes.data.source import Examples, Source


def two_classes(source: Source) -> Source:
    """Digits 0 to 4 against 5 to 9."""
    train, test = (
        split and Examples(split.x, (split.y >= 5).astype(np.int64))
        for split in (source.train, source.test)
    )
    names = ("0 to 4", "5 to 9")
    return dataclasses.replace(
        source,
        name=f"{source.name}-two-class",
        train=train,
        test=test,
        classes=2,
        class_names=names,
    )
