"""Which claim belongs to which theorem."""

from __future__ import annotations

from tfpacbayes.serving.claims.alquier import AlquierClaim
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.serving.claims.maurer import MaurerClaim
from tfpacbayes.serving.claims.rivasplata import RivasplataClaim

CLAIMS: dict[str, type[Claim]] = {
    "alquier": AlquierClaim,
    "maurer": MaurerClaim,
    "rivasplata": RivasplataClaim,
}
