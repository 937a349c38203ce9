import dataclasses
import json
import math
import pickle
import re
import subprocess
import sys

import pytest
from scipy import optimize, special

import tfpacbayes as pb
from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.theorems.maurer import Maurer

EVIDENCE = Maurer(
    empirical_error=0.048,
    kl=7740.0,
    sample_size=60_000,
    draws=180_000,
    selection_nats=27.7,
    kl_by_layer=(("hidden", 7000.0), ("output", 740.0)),
)
CERTIFICATE = pb.Certificate(
    evidence=EVIDENCE,
    delta=0.05,
    classes=2,
    assumptions=("The examples are independent.",),
    hashes=Hashes("a", "b", "c", "d"),
)


def invert(q, c):
    def excess(p):
        return special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - c

    return optimize.brentq(excess, q, 1 - 1e-12, xtol=1e-15)


def test_the_bound_pays_every_term():
    on_sample = invert(0.048, math.log(1 / 0.005) / 180_000)
    expected = invert(on_sample, (7740 + 27.7 + math.log(2 * 60_000**0.5 / 0.045)) / 60_000)
    assert CERTIFICATE.error_bound == pytest.approx(expected, rel=1e-11)


def test_the_statement():
    assert str(CERTIFICATE) == (
        "With probability at least 95%, this model's error on new data is at most 23.57%. That\n"
        "holds when each prediction draws fresh weights from the posterior; the network of mean\n"
        "weights is not certified.\n"
        "\n"
        "  Examples counted  60,000\n"
        "  Observed error    4.80% in 180,000 draws (at most 4.97% with sampling noise)\n"
        "  KL divergence     7,740.0 nats (KL/n = 0.1290)\n"
        "  Selection cost    27.7 nats\n"
        "  Theorem           PAC-Bayes-kl (Maurer 2004)\n"
        "\n"
        "This assumes that:\n"
        "  - The examples are independent."
    )


def test_a_tiny_delta_is_not_printed_as_certainty():
    assert "at least 99.9999999%," in str(dataclasses.replace(CERTIFICATE, delta=1e-9))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kl": 1e5}, "too far from its prior .KL/n = 1.67, most in layer 'hidden'"),
        ({"kl": 20_000.0, "votes": 101}, "Use fewer votes"),
        ({"empirical_error": 0.49}, "errs on 49.0% of its own training data"),
        ({"sample_size": 20, "kl": 1.0}, "20 examples are too few"),
    ],
)
def test_a_vacuous_bound_says_so_and_why(change, cause):
    certificate = dataclasses.replace(CERTIFICATE, evidence=dataclasses.replace(EVIDENCE, **change))
    assert certificate.vacuous
    assert re.search(f"vacuous.*{cause}", " ".join(str(certificate).split()))


def test_json_round_trip():
    assert pb.Certificate.from_json(CERTIFICATE.to_json()) == CERTIFICATE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"error_bound": 0.2}, "was edited"),
        ({"error_bound": math.nan}, "was edited"),
        ({"kl": 100.0}, "was edited"),
        ({"format_version": 3}, "Upgrade tfpacbayes"),
        ({"format_version": "1"}, "damaged"),
        ({"kl": -1}, "damaged"),
        ({"kl": "small"}, "damaged"),
        ({"delta": 1}, "damaged"),
        ({"theorem": "hope"}, "damaged"),
        ({"predictor": "deterministic"}, "damaged"),
        ({"tries": 2}, "damaged"),
        ({"radius": 1.0}, "damaged .*no field 'radius'"),
        ({"guarantees": [{"measure": "hope"}]}, "damaged .*Unknown measure"),
        ({"hashes": {}}, "damaged"),
    ],
)
def test_edited_json_is_refused(change, message):
    with pytest.raises(pb.CertificationError, match=message):
        pb.Certificate.from_json(json.dumps(json.loads(CERTIFICATE.to_json()) | change))


@pytest.mark.parametrize("text", ["", "[]", "{}", "null", b"\xff\x00", CERTIFICATE.to_json()[:90]])
def test_other_text_is_refused(text):
    with pytest.raises(pb.CertificationError, match="damaged"):
        pb.Certificate.from_json(text)


def test_reading_a_certificate_does_not_import_tensorflow():
    program = (
        "import sys, tfpacbayes as pb; print(pb.Certificate.from_json(sys.stdin.read()));"
        "pb.bounds.kl_inverse(0.1, 0.1); sys.exit('tensorflow' in sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], input=CERTIFICATE.to_json(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == str(CERTIFICATE)


def test_the_evidence_shows_as_flat_fields():
    for certificate in (CERTIFICATE, pickle.loads(pickle.dumps(CERTIFICATE))):
        assert certificate == CERTIFICATE
        assert (certificate.kl, certificate.sample_size, certificate.forfeits) == (7740, 60_000, 0)
