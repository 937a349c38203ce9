"""A certificate together with the network that it is about, as `export` and `verify` need them."""

from __future__ import annotations

import dataclasses
import math

import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.remeasuring import term_mismatches
from tfpacbayes.certification.certify_draw import Drawn
from tfpacbayes.certification.certify_linear_nll import Linear, Projected
from tfpacbayes.certification.holdout.traced_network import TracedNetwork, TracedPredictor
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors import ExportedGraph, Fixed, Predictor, Randomised
from tfpacbayes.graph.readout import Outputs


@dataclasses.dataclass(frozen=True)
class Claim:
    """The network answers by the certificate's decision. `mismatches` says if the two agree."""

    network: Network | TracedNetwork
    certificate: Certificate

    def __post_init__(self) -> None:
        deciding = dataclasses.replace(self.network, decision=self.certificate.decision)
        object.__setattr__(self, "network", deciding)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The labels as text, in the order of the outputs. A regression has none."""
        return tuple(self.network.class_names or map(str, range(self.network.classes)))

    def predictor(self) -> Predictor:
        """What was certified, and is served."""
        network, setup = self.network, self.certificate.setup
        if isinstance(network, TracedNetwork):
            return TracedPredictor(network)
        if self.certificate.evidence.is_held_out:
            return Fixed.at_centre(network)
        if setup.draw_seed is not None:
            return Drawn.of(network, setup.draw_seed)
        if setup.radius < math.inf:
            return Projected(network, setup.radius) if setup.projected else Linear(network)
        return Randomised(network) if setup.votes == 1 else Vote(network, setup.votes)

    def mismatches(self) -> list[str]:
        """Lists what differs between the two, as far as that shows without the data."""
        network, certificate, split = self.network, self.certificate, self.network.split
        if certificate.evidence.is_held_out and isinstance(network, Network) and split is None:
            return ["nothing records which examples it has seen"]
        hashes = network.hashes(certificate.hashes.data)
        found = [
            f"its {part} differs from the certified one"
            for part in ("architecture", "prior", "posterior")
            if getattr(hashes, part) != getattr(certificate.hashes, part)
        ]
        if found:
            return found
        found += term_mismatches(certificate, self.predictor())
        if network.classes != certificate.classes:
            found.append(
                f"its 'classes' is {network.classes}, not the stated {certificate.classes}"
            )
        if split and (
            split.rest_digest != hashes.data
            or split.rest_units < certificate.sample_size
            or bool(split.rest_groups) != certificate.grouped
        ):
            found.append("the examples counted are not those that its prior left unseen")
        return found


@dataclasses.dataclass(frozen=True)
class Vote(Randomised):
    """The commonest label of `votes` draws. Its evidence is about the single draws."""

    votes: int

    def graph(self) -> ExportedGraph:
        single = super().graph()

        def predict(x: tf.Tensor, seed: tf.Tensor) -> Outputs:
            seeds = tf.random.stateless_uniform(
                [self.votes, 2], seed, None, None, tf.int32, alg="philox"
            )
            labels = tf.map_fn(
                lambda seed: single.predict(x, seed)["label"],
                seeds,
                fn_output_signature=tf.int64,
                parallel_iterations=1,
            )
            counts = tf.reduce_sum(tf.one_hot(labels, self.network.classes), axis=0)
            return {"label": tf.argmax(counts, axis=1), "probabilities": counts / self.votes}

        return single._replace(predict=predict)
