import re

import matplotlib
import numpy as np
import pytest

from tfpacbayes.report import plots
from tfpacbayes.report.records import GradientScan, Histogram, Misses

AWKWARD = {
    "one epoch": lambda: plots.by_epoch("loss", [0.0]),
    "terms of one epoch": lambda: plots.bound_terms({"error": [0.1], "bound_estimate": [0.2]}),
    "diverged terms": lambda: plots.bound_terms(
        {"error": [0.1, np.nan], "bound_estimate": [1, np.nan]}
    ),
    "steady KL": lambda: plots.kl_by_layer({"error": [1, 1], "kl/output": [12.0, 13.0]}),
    "diverged": lambda: plots.by_epoch("loss", [np.nan, np.inf]),
    "one value": lambda: plots.predictions(Misses(0, 0, [5.0, 5.0], [5.0, 5.0]), 1.0),
    "wild value": lambda: plots.predictions(Misses(0, 0, [0, 1e12], [1e300, 1e12]), 1e-7),
    "overflow": lambda: plots.gradient_scan(GradientScan([0.1, 1], [0.0, None], (0.01, 10), 1, 1)),
    "equal weights": lambda: plots.weights(Histogram("mean", [0, 9], [-0.5, 0, 0.5])),
    "one stage": lambda: plots.pruning([(40, 0.2)], 0.2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_values_give_a_chart_with_plain_ticks(case):
    texts = re.findall("<text[^>]*>([^<]*)</text>", AWKWARD[case]().svg)
    assert len(texts) >= 6
    assert not any("$" in text for text in texts)


def test_text_stays_text_and_the_users_style_has_no_say():
    def chart():
        return plots.kl_by_layer({"error": [1, 1], "kl/<b> costs $1 or $2": [1.0, 0.5]}).svg

    plain = chart()
    assert ">&lt;b&gt; costs $1 or $2</text>" in plain
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert chart() == plain
