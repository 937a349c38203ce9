"""Two curves in alpha = lambda / m that replace a draw's per-example values.

With M(alpha) = mean exp(-alpha loss), the estimates need

    cumulant(alpha) = log M(alpha) + alpha mean(loss)
    integral(alpha) = the integral from 0 to alpha of mean(||gradient||^2 exp(-a loss)) / M(a) da.

Both are smooth in log alpha, so a table of fixed size gives them for every alpha, to about four
digits. The table's axis is t = alpha * std(loss), which suits losses of any size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

_T = np.logspace(-4, 6, 81)
_LOG_T = np.log(_T)
# Terms below exp(-60) of the largest change no sum.
_NEGLIGIBLE = 60.0


class CurveNodes(NamedTuple):
    """One draw's curves at the nodes, and the standard deviation of its losses."""

    spread: float
    cumulant: np.ndarray
    integral: np.ndarray


def tabulate(losses: np.ndarray, squared_norms: np.ndarray) -> CurveNodes:
    """Condenses the examples of one draw."""
    order = np.argsort(losses)
    excess, norms = losses[order] - losses.min(), squared_norms[order]
    spread = float(excess.std()) or 1.0
    excess /= spread
    log_mgf, tilted = np.empty((2, len(_T)))
    for node, end in enumerate(np.searchsorted(excess, _NEGLIGIBLE / _T)):
        weights = np.exp(-_T[node] * excess[:end])
        total = weights.sum()
        log_mgf[node] = np.log(total / len(excess))
        tilted[node] = np.einsum("i,i", weights, norms[:end]) / total
    integral = tilted[0] * _T[0] + CubicSpline(_LOG_T, tilted * _T).antiderivative()(_LOG_T)
    return CurveNodes(spread, log_mgf + _T * excess.mean(), integral / spread)


class Curves:
    """Evaluates the curves of all draws at once."""

    def __init__(self, tables: Sequence[CurveNodes]) -> None:
        self._spreads = np.array([table.spread for table in tables])
        self._cumulants = np.stack([table.cumulant for table in tables], axis=1)
        self._integrals = np.stack([table.integral for table in tables], axis=1)

    def cumulant(self, alpha: float) -> np.ndarray:
        """One value per draw. It starts like t^2 and ends like t."""
        t = alpha * self._spreads
        return _interpolate(self._cumulants, t, order=2)

    def integral(self, alpha: float) -> np.ndarray:
        """One value per draw. It starts like t."""
        return _interpolate(self._integrals, alpha * self._spreads, order=1)


def _interpolate(table: np.ndarray, t: np.ndarray, order: int) -> np.ndarray:
    """Column i of `table` at t[i], for curves that start like t^order and end as a line."""

    def shape(t: np.ndarray) -> np.ndarray:
        return t * (t / np.hypot(1, t)) ** (order - 1)

    # Divided by their shape the curves are nearly flat, so the spline's error is relative.
    position = np.log(np.clip(t, _T[0], _T[-1]))
    piece = np.clip(np.searchsorted(_LOG_T, position) - 1, 0, len(_T) - 2)
    cubics = CubicSpline(_LOG_T, table / shape(_T)[:, None]).c[:, piece, np.arange(len(t))]
    flat = np.polynomial.polynomial.polyval(position - _LOG_T[piece], cubics[::-1], tensor=False)
    last_slope = (table[-1] - table[-2]) / (_T[-1] - _T[-2])
    beyond = np.maximum(last_slope, 0) * np.maximum(t - _T[-1], 0)
    return np.asarray(np.maximum(flat, 0) * shape(np.minimum(t, _T[-1])) + beyond)
