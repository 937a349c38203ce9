import re

import numpy as np
import pytest

import tfpacbayes as pb
from helpers import mlp
from small_recipe import SOURCE

pytestmark = pytest.mark.slow


class Sparse(pb.pipeline.Recipe):
    def build(self, hp, job):
        model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
        model.get_layer("hidden").kernel_mean.assign(np.tile([0.0, 0.0, 0.0, 1.0], (4, 2)))
        model.get_layer("output").kernel_mean.assign(np.ones((8, 3)))
        return model

    def training(self, hp, job):
        return {"epochs": 1, "batch_size": 600}


def test_the_report_counts_the_weights_on_the_spike(tmp_path):
    page = pb.pipeline.run(SOURCE, Sparse(), out=tmp_path).report.read_text("utf-8")
    section = page[page.index("Weights on the spike") : page.index("</body>")]
    assert re.findall("<td>([^<]+)</td>", section) == [
        *("hidden", "32", "75.00%", "0.01", "2"),
        *("output", "24", "0.00%", "0.01", "1.41"),
        *("56", "42.86%"),
    ]
