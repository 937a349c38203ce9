"""The errors that the package raises for input it refuses."""

from __future__ import annotations

SAMPLE_WEIGHTS_REFUSED = (
    "Sample weights are refused: the bound counts every example once. Pass inputs and labels "
    "only. To favour a class in training, pass class_weight to fit."
)


def unreadable_internals(library: str, cause: object) -> str:
    """The refusal for a release of a library in which a private name has changed."""
    return (
        f"The audit cannot read this version of {library} ({cause}). Install tfpacbayes "
        "again, so that pip brings the versions that it was tested with."
    )


class CertificationError(ValueError):
    """Something cannot be accounted for, so no certificate is issued or confirmed.

    Attributes:
        violations: Every reason found, each with its remedy.
    """

    def __init__(self, *violations: str) -> None:
        super().__init__(*violations)
        self.violations = violations

    def __str__(self) -> str:
        if len(self.violations) == 1:
            return self.violations[0]
        return "\n  - ".join([f"{len(self.violations)} problems:", *self.violations])


class DataError(ValueError):
    """A data set cannot be found or read. The message gives the cause and the remedy."""


class EncoderError(ValueError):
    """A pretrained encoder cannot be found, loaded or used on this data."""


class DivergedError(CertificationError):
    """Training ran into NaN. Unlike other refusals, it ends only one trial of a search."""


class DamagedError(ValueError):
    """A stored record cannot be read."""


class UselessBoundWarning(UserWarning):
    """A true bound is no better than a constant answer."""
