"""A search that ends in a certificate."""

from __future__ import annotations

from keras_tuner.engine.trial import Trial

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.certify import certify
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.seeds import derive_seed
from tfpacbayes.tuning.search import Search


class Tuner(Search):
    """Searches for the model with the smallest bound, and certifies it with the search paid for.

    The objective is the bound itself, so there is no validation set.

    ```python
    def build(hp):
        return convert(make_net(hp.Choice("units", [32, 64])), prior=tuning.gaussian(hp))


    tuner = Tuner(build, directory="runs/search", max_trials=10)
    certificate = tuner.search(x, y, epochs=20, batch_size=128)
    export(tuner.get_best_models()[0], certificate, "saved_models/mine")
    ```

    Args:
        build: Takes keras-tuner's `hp`, and returns a model from `convert` or `learn_prior`. The
            winner pays for the whole space that `build` asks for, so that must be finite. All of
            Keras's random seeds are reset before each call.
        directory: Where the trials are kept. The same search resumes from it.
        training: Takes `hp`, and returns a dict of arguments for `compile` and `fit`. They
            concern only the posterior, so these hyperparameters are free and may be continuous.
            By default a model that is not compiled gets Adam and `PacBayesLoss()`.
        oracle: "bayesian", "random", "grid" or "hyperband".
        max_trials: By default 10, or as many as a grid or Hyperband has. Raise it to go on.
        max_epochs: For "hyperband", the most epochs of one model.
        delta: The probability that the certificate fails.
        candidates: The number of designs that the data helped to choose from outside this search.
        natural_duplicates: As for `certify`.
        independent: As for `certify`. The data is checked once, before the first trial.
        use: As for `certify`.
        diagnosis: As for `certify`.
        distribution_strategy: A `MirroredStrategy` to train each trial under.
        seed: Fixes the search, the priors and the draws.
        overwrite: Whether to discard an earlier search in `directory`.
    """

    def _conclude(self, winner: Trial, x: GivenInputs, y: GivenLabels) -> Certificate:
        """Measures the winner with noise that took no part in choosing it, and only once."""
        model = self.load_model(winner)
        stored = self._folder / f"trial_{winner.trial_id}" / "certificate.json"
        diagnosis = self._experiment.diagnosis
        assert diagnosis is not None
        if stored.exists():
            certificate = Certificate.from_json(stored.read_bytes())
            # More trials may widen the space. A new declaration is stated with the same draws.
            if (
                certificate.candidates == model.candidates
                and certificate.independent == diagnosis.independent
                and set(diagnosis.statements) <= set(certificate.assumptions)
            ):
                return certificate
        certificate = certify(
            model,
            x,
            y,
            groups=self._experiment.groups,
            measures=self._experiment.measures,
            delta=self._experiment.delta,
            natural_duplicates=self._experiment.natural_duplicates,
            diagnosis=diagnosis,
            seed=derive_seed(self._experiment.seed, "winner", winner.trial_id),
            progress=None if self._verbose else False,
        )
        storage.write_file(stored, certificate.to_json().encode())
        return certificate
