"""What `certify` and `certify_draw` do alike: check the request, and record the evidence."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.statement import baseline_warnings
from tfpacbayes.certification.assumptions import assumptions
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.census import take_census
from tfpacbayes.certification.holdout import holdout_bound
from tfpacbayes.checks import check_count, check_delta
from tfpacbayes.errors import CertificationError


@contextlib.contextmanager
def refusing_bad_options() -> Iterator[None]:
    """Makes a bad option a refusal like any other."""
    try:
        yield
    except ValueError as error:
        raise CertificationError(str(error)) from None


class Request:
    """An audited model, and the examples that may be counted for it."""

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        *,
        delta: float,
        candidates: int,
        prior_fixed: bool,
        natural_duplicates: bool,
    ) -> None:
        with refusing_bad_options():
            check_delta(delta)
            check_count("candidates", candidates, minimum=1)
        self._delta, self._prior_fixed = float(delta), bool(prior_fixed)
        self._candidates = int(candidates) * getattr(model, "candidates", 1)
        self.network = network = audit(model)
        self._selection_nats = network.selection_nats(self._candidates, self._prior_fixed)
        sample = network.sample(model.encode(x) if network.schema.columns else x, y)
        self.census = take_census(sample, network.split, natural_duplicates=natural_duplicates)

    def certificate(
        self, *, mistakes: int, passes: int, kl_by_layer: dict[str, float], **predictor: Any
    ) -> Certificate:
        """Records a measurement. `predictor` holds the fields that say what was measured."""
        draws, forfeits = self.census.size * passes, self.census.forfeits
        declared: dict[str, Any] = {
            "candidates": self._candidates,
            "prior_fixed": self._prior_fixed,
            "natural_duplicates": self.census.natural_duplicates,
        }
        return Certificate(
            delta=self._delta,
            empirical_error=min(1.0, self.census.with_forfeits(mistakes, passes) / draws),
            kl=math.fsum(kl_by_layer.values()),
            sample_size=self.census.size,
            draws=draws,
            selection_nats=self._selection_nats
            + math.log(predictor.get("tries", 1))
            + self.network.forfeit_nats(forfeits),
            forfeits=forfeits,
            classes=self.network.classes,
            kl_by_layer=tuple(kl_by_layer.items()),
            assumptions=assumptions(self.network, **declared),
            hashes=self.network.hashes(self.census.digest),
            **declared,
            **predictor,
        )

    def compared(self, certificate: Certificate) -> Certificate:
        """Warns if a constant guess does as well, and adds a learned prior's hold-out bound."""
        for text in baseline_warnings(certificate, self.census.class_counts):
            warnings.warn(text, stacklevel=3)
        if not self.network.split:
            return certificate
        bound = holdout_bound(self.network, self.census, self._delta, self._candidates)
        return dataclasses.replace(certificate, holdout_bound=bound)
