"""Runs `tfpacbayes ARGUMENTS` on the CPU, with the defaults that one GPU would get.

Those are XLA for a Bayesian model's whole step, and for the updates of every optimiser.
"""

import sys
from unittest import mock

import tensorflow as tf

from tfpacbayes import cli
from tfpacbayes.training.model import BayesianModel


def with_one_gpu(list_devices):
    """Only the question whether there is a GPU gets another answer."""
    return lambda kind=None: ["GPU"] if kind == "GPU" else list_devices(kind)


for config in (tf.config, tf.compat.v2.config):  # Ours, and the one that tf_keras asks.
    config.list_logical_devices = with_one_gpu(config.list_logical_devices)
    config.list_physical_devices = with_one_gpu(config.list_physical_devices)

with mock.patch.object(BayesianModel, "fit", autospec=True, side_effect=BayesianModel.fit) as fit:
    try:
        cli.main(["tfpacbayes", *sys.argv[1:]])
    except SystemExit as ending:
        if ending.code:
            raise
models = [call.args[0] for call in fit.call_args_list]
if not models or not all(model.jit_compile and model.optimizer.jit_compile for model in models):
    sys.exit("Expected the run to train Bayesian models, and all of them under XLA.")
print(f"{len(models)} fits ran under XLA.")
