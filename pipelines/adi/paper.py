"""The paper's grid, its printed numbers, and the convention that its rows for C follow."""

from __future__ import annotations

import numpy as np

from pipelines.adi.store import Record
from tfpacbayes.complexity.draws import LogMean, log_mean_exp

# The paper calls these variances and heads the first 0.0004. They behave as standard deviations,
# and the first as 0.004.
STDDEVS = (0.004, 0.01, 0.05, 0.1, 0.3, 0.5, 0.7)
FAVOURITE_STDDEV = 0.1

MLPS = ("linear", "mlp2", "mlp3", "mlp4", "mlp5")
CNNS = ("cnn2", "cnn3", "cnn4", "cnn5")
RESNETS = ("resnet18", "resnet18-noskip", "resnet18-nobn", "resnet18-noskip-nobn")
ARCHITECTURES = {"mnist": MLPS, "fashion": MLPS, "cifar10": CNNS + RESNETS}

# exp overflows float32 above this, which is where the paper's tables say "inf".
FLOAT32_EXPONENT = float(np.log(np.finfo(np.float32).max))

# Probably the batch size: the gradient of a batch's mean loss is 1/128 of each example's, so the
# squared norm of the whole batch's gradient is 1/128 of the mean squared norm.
_TABLE_DIVISOR = 128


def table_value(cell: Record, lam: float) -> LogMean:
    """What the paper's tables call the bound on C: log mean exp(2 lam^2 G / (128 m)).

    Eq. 19 has a factor exp(b) and no 1/128. No theorem supports this quantity, so it is kept out
    of the library.
    """
    norms = np.array(cell["gradient_norms"])
    return log_mean_exp(2 * lam**2 * norms / (_TABLE_DIVISOR * cell["m"]))


def printed(dataset: str, architecture: str, row: str) -> list[str]:
    """One row of table 1 ("mnist") or table 2 ("fashion"), in the columns of `STDDEVS`.

    Some rows for lambda = m are printed one column too far to the right, and are moved back. They
    can be told by their own row for sqrt(m), which must be about m times smaller.
    """
    cells = _TABLES[dataset][architecture][row].split()
    shifted = MLPS[1:] if dataset == "mnist" else MLPS[2:]
    return [*cells[1:], "inf"] if row == "c_m" and architecture in shifted else cells


_TABLES = {
    "mnist": {
        "linear": {
            "test_loss": "0.753 0.442 0.277 0.271 0.324 0.408 0.677",
            "train_loss": "0.731 0.424 0.273 0.253 0.292 0.373 0.697",
            "c_m": "10.57 66.92 inf inf inf inf inf",
            "c_root_m": "0.0002 0.001 0.029 0.141 1.76 6.33 15.18",
            "kl": "20027 10776 2561 1478 3886 7447 8995",
        },
        "mlp2": {
            "test_loss": "1.743 0.549 0.104 0.066 0.127 0.236 0.602",
            "train_loss": "1.752 0.569 0.095 0.038 0.056 0.155 0.425",
            "c_m": "0.0 0.014 0.540 inf inf inf inf",
            "c_root_m": "0.0 0.0 0.006 0.115 16.95 inf inf",
            "kl": "25848 30469 7369 7834 96976 166638 244255",
        },
        "mlp3": {
            "test_loss": "2.3 2.3 0.091 0.062 0.136 0.294 1.319",
            "train_loss": "2.3 2.3 0.078 0.027 0.067 0.268 1.173",
            "c_m": "0.0 0.0 0.002 31.99 inf inf inf",
            "c_root_m": "0.0 0.001 0.001 0.041 62.73 inf inf",
            "kl": "nan 10776 9480 8215 95984 175134 226237",
        },
        "mlp4": {
            "test_loss": "2.3 2.3 0.083 0.067 0.132 inf inf",
            "train_loss": "2.3 2.3 0.064 0.022 0.081 inf inf",
            "c_m": "0.0 0.0 0.0 2.855 inf inf inf",
            "c_root_m": "0.0 0.0 0.0 0.012 inf inf inf",
            "kl": "nan nan 10849 8239 113943 nan nan",
        },
        "mlp5": {
            "test_loss": "2.3 2.3 0.087 0.066 0.133 inf inf",
            "train_loss": "2.3 2.3 0.055 0.019 0.101 inf inf",
            "c_m": "0.0 0.0 0.0 0.204 inf inf inf",
            "c_root_m": "0.0 0.0 0.0 0.004 inf inf inf",
            "kl": "nan nan 11800 9090 140305 nan nan",
        },
    },
    "fashion": {
        "linear": {
            "test_loss": "0.79 0.57 0.45 0.46 1.04 1.59 10.43",
            "train_loss": "0.77 0.55 0.41 0.39 0.86 1.31 9.97",
            "c_m": "10.57 67.31 inf inf inf inf inf",
            "c_root_m": "0.0001 0.0011 0.0296 0.143 1.812 6.386 14.74",
            "kl": "14255 7829 2430 1648 5379 8440 35299",
        },
        "mlp2": {
            "test_loss": "1.46 0.71 0.35 0.31 0.42 0.6 10.43",
            "train_loss": "1.46 0.69 0.29 0.2 0.3 0.49 9.97",
            "c_m": "0.014 0.53 inf inf inf inf inf",
            "c_root_m": "0.0 0.0 0.005 0.12 16.86 inf inf",
            "kl": "28222 22053 6983 9180 98648 168266 209935",
        },
        "mlp3": {
            "test_loss": "2.3 0.92 0.34 0.31 0.42 0.83 2.39",
            "train_loss": "2.3 0.91 0.28 0.19 0.35 0.79 1.76",
            "c_m": "0.0 0.0 0.002 32.16 inf inf inf",
            "c_root_m": "0.0 0.0 0.0 0.04 64.48 inf inf",
            "kl": "0 29826 9219 1648 547636 198760 374718",
        },
        "mlp4": {
            "test_loss": "2.3 2.3 0.34 0.31 0.44 inf inf",
            "train_loss": "2.3 2.3 0.26 0.18 0.38 inf inf",
            "c_m": "0.0 0.0 0.0 2.81 inf inf inf",
            "c_root_m": "0.0 0.0 0.0 0.01 inf inf inf",
            "kl": "0 0 10859 10165 388842 nan nan",
        },
        "mlp5": {
            "test_loss": "2.3 2.3 0.34 0.31 1.3 inf inf",
            "train_loss": "2.3 2.3 0.25 0.18 1.28 inf inf",
            "c_m": "0.0 0.0 0.0 0.19 inf inf inf",
            "c_root_m": "0.0 0.0 0.0 0.003 inf inf inf",
            "kl": "0 0 11918 10986 353632 nan nan",
        },
    },
}
