"""Which claim belongs to which theorem, for a network with a posterior."""

from __future__ import annotations

from tfpacbayes.serving.claims.alquier import AlquierClaim
from tfpacbayes.serving.claims.bayesian import BayesianClaim
from tfpacbayes.serving.claims.binomial import BinomialClaim
from tfpacbayes.serving.claims.maurer import MaurerClaim
from tfpacbayes.serving.claims.rivasplata import RivasplataClaim

CLAIMS: dict[str, type[BayesianClaim]] = {
    "betting": BinomialClaim,
    "binomial": BinomialClaim,
    "alquier": AlquierClaim,
    "maurer": MaurerClaim,
    "rivasplata": RivasplataClaim,
}
