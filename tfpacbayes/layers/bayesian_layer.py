"""What the Bayesian layers share: their variables, prior, KL and configuration."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from tensorflow_probability import distributions

from tfpacbayes.bounds.priors import Gaussian, Prior, ZeroSpike, check_prior, prior_from_config
from tfpacbayes.layers.activations import activation_name
from tfpacbayes.layers.call_mode import Form, Noise, call_mode
from tfpacbayes.layers.tf_keras_only import TfKerasOnly
from tfpacbayes.seeds import derive_seed, resolve_seed, seeded_centre


class BayesianLayer(TfKerasOnly, tf_keras.layers.Layer):
    """Gives a TFP layer a Gaussian bias, a prior in plain JSON and reproducible noise.

    The kernel and the bias each have the variables `<part>_mean` and `<part>_log_stddev`, and
    a constant `<part>_centre` unless their prior is centred on zero. In a pruned layer,
    `<part>_mask` is 0 for each weight that is fixed at zero.

    Args:
        *args: As for the stock layer, such as `units`.
        prior: By default `Gaussian()`.
        use_bias: Whether the layer has a bias.
        seed: Fixes the initial means and the noise.
        given_centre: Whether the prior is centred on weights that are assigned later.
        **kwargs: As for the stock layer, without its `*_fn` arguments.
    """

    SHAPE_ARGUMENTS: tuple[str, ...]
    fill: int | None = None  # As for `Weights`.

    def __init__(
        self,
        *args: Any,
        prior: Prior | None = None,
        use_bias: bool = True,
        seed: int | None = None,
        given_centre: bool = False,
        **kwargs: Any,
    ) -> None:
        replaced = sorted(name for name in kwargs if name.endswith("_fn"))
        if replaced:
            raise TypeError(f"{', '.join(replaced)} cannot be certified. Pass `prior=` instead.")
        prior = Gaussian() if prior is None else prior
        if type(prior) is not ZeroSpike:
            check_prior(prior)
        super().__init__(*args, **kwargs)
        if self.dtype_policy.name != "float32":
            raise ValueError(
                f"Bayesian layers need float32, but the dtype policy is {self.dtype_policy.name}. "
                "Call tf_keras.mixed_precision.set_global_policy('float32') first."
            )
        if getattr(self, "data_format", "channels_last") != "channels_last":
            raise ValueError("Expected data_format='channels_last'. Add a Permute layer first.")
        self.prior = prior
        self.use_bias = use_bias
        self.seed = resolve_seed(seed)
        self.given_centre = given_centre

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the layer's random tensors."""
        return ("kernel", "bias") if self.use_bias else ("kernel",)

    @property
    def has_centre(self) -> bool:
        """Whether the prior's centre is stored, rather than zero."""
        return self.given_centre or self.prior.is_seeded

    @property
    def prior_variables(self) -> dict[str, tf.Variable]:
        """Those that hold any of the prior's numbers that move during training."""
        return {name: getattr(self, name) for name in self.prior.variables()}

    @property
    def learns_prior(self) -> bool:
        """Whether gradients move some of the prior's numbers."""
        return any(variable.trainable for variable in self.prior.variables().values())

    @property
    def fan_in(self) -> int:
        """How many inputs feed each unit."""
        return math.prod(self.kernel_log_stddev.shape[:-1])

    @property
    def noise_seed(self) -> int:
        """The seed of the training noise. Halving it leaves room for the replicas' streams."""
        return derive_seed(self.seed, "noise") // 2

    @property
    def kernel_posterior(self) -> distributions.Distribution:
        """The kernel's distribution, as in the stock layer."""
        return self._posterior("kernel")

    @property
    def bias_posterior(self) -> distributions.Distribution | None:
        """The bias's distribution, as in the stock layer."""
        return self._posterior("bias") if self.use_bias else None

    def build(self, input_shape: tf.TensorShape) -> None:
        """Creates the variables, with the posterior at a seeded initialisation."""
        channels = tf.TensorShape(input_shape)[-1]
        if channels is None:
            raise ValueError(f"Expected a known last dimension, received shape {input_shape}.")
        kernel_shape = self._kernel_shape(channels)
        stddev = self._initial_stddev(kernel_shape)
        for part in self.parts:
            start = self.seeded_centre(part, kernel_shape)
            self._add_variable(self._name_of_means(part), start, trainable=True)
            log_stddev = np.full(start.shape, math.log(stddev))
            self._add_variable(f"{part}_log_stddev", log_stddev, trainable=True)
            if self.has_centre:
                self._add_variable(f"{part}_centre", start, trainable=False)
            if isinstance(self.prior, ZeroSpike):
                self._add_variable(f"{part}_mask", np.ones(start.shape), trainable=False)
        for name, (value, trainable) in self.prior.variables().items():
            self._add_variable(name, np.array(value), trainable=trainable)
        self.noise_counter = self.add_weight(
            "noise_counter",
            shape=(),
            dtype=tf.int64,
            initializer="zeros",
            trainable=False,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )
        # As a callable, the KL is counted once however often the layer is called.
        self.add_loss(self.kl)
        self.built = True

    def seeded_centre(self, part: str, kernel_shape: tuple[int, ...]) -> NDArray[np.float32]:
        """The initial means. The audit derives them again to show that a centre is data-free."""
        return seeded_centre(self.seed, part, kernel_shape, self.fill)

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """Applies the layer with freshly drawn weights, in training and in inference alike."""
        inputs = tf.cast(inputs, tf.float32)
        if call_mode().at_centre:
            outputs = self.apply_kernel(inputs, self.kernel_centre)
            return self.activation(outputs + self.bias_centre if self.use_bias else outputs)
        return self._sample_outputs(inputs, self._new_noise())

    def kl(self) -> tf.Tensor:
        """The differentiable KL of the kernel and the bias, in float32."""
        lent = call_mode().shortcuts
        return tf.add_n([lent.kl_of(self, p) if lent else self.kl_of(p) for p in self.parts])

    def kl_of(self, part: str) -> tf.Tensor:
        """The differentiable KL of the "kernel" or the "bias"."""
        mean, log_stddev = self.mean_and_log_stddev(part)
        if isinstance(self.prior, ZeroSpike):
            mask = getattr(self, f"{part}_mask")
            return self.prior.masked_kl(tf, mean, log_stddev, mask, self.kernel_mask)
        offset = mean - self.centre_of(part) if self.has_centre else mean
        sums = self.prior.kl_sums(tf, offset, tf.exp(log_stddev), log_stddev, self.prior_numbers())
        return self.prior.kl_from_sums(tf, sums, math.prod(mean.shape))

    def prior_numbers(self) -> tf.Tensor | None:
        """What the prior's `kl_sums` takes."""
        return self.prior.training_numbers(tf, self.prior_variables, self.fan_in)

    def mean_and_log_stddev(self, part: str) -> tuple[tf.Variable, tf.Variable]:
        """The posterior's variables for the "kernel" or the "bias"."""
        return getattr(self, self._name_of_means(part)), getattr(self, f"{part}_log_stddev")

    def centre_of(self, part: str) -> tf.Variable:
        """The prior's centre, in the terms of `mean_and_log_stddev`."""
        return getattr(self, f"{part}_centre")

    def current_prior(self) -> Prior:
        """The prior with its scales where training has left them, snapped to the lattice."""
        values = {name: np.asarray(v, np.float64) for name, v in self.prior_variables.items()}
        return self.prior.after_training(values)

    def return_to_prior(self) -> None:
        """Undoes all training of a layer whose prior has a centre."""
        stddev = self._initial_stddev(tuple(self.kernel_log_stddev.shape))
        for part in self.parts:
            mean, log_stddev = self.mean_and_log_stddev(part)
            mean.assign(self.centre_of(part))
            log_stddev.assign(tf.fill(mean.shape, math.log(stddev)))

    def get_config(self) -> dict[str, Any]:
        """Plain JSON. The stock layers store marshalled functions, which cannot be reloaded."""
        return {
            **tf_keras.layers.Layer.get_config(self),
            **{name: getattr(self, name) for name in self.SHAPE_ARGUMENTS},
            "activation": activation_name(self.activation),
            "use_bias": self.use_bias,
            "prior": self.prior.to_config(),
            "seed": self.seed,
            "given_centre": self.given_centre,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> BayesianLayer:
        """Undoes `get_config`."""
        return cls(**{**config, "prior": prior_from_config(config["prior"])})

    def apply_kernel(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """The layer's linear map, for one given kernel."""
        raise NotImplementedError

    def _kernel_shape(self, channels: int) -> tuple[int, ...]:
        raise NotImplementedError

    def _sample_outputs(self, inputs: tf.Tensor, noise: Noise) -> tf.Tensor:
        raise NotImplementedError

    def _initial_stddev(self, kernel_shape: tuple[int, ...]) -> float:
        return self.prior.initial_stddev(math.prod(kernel_shape[:-1]))

    def _name_of_means(self, part: str) -> str:
        return f"{part}_mean"

    def _new_noise(self) -> Noise:
        lent = call_mode().shortcuts
        return lent.new_noise(self) if lent else Noise(self.noise_seed, self.noise_counter)

    def _weights_as(
        self, part: str, form: Form, noise: Noise | None = None
    ) -> tuple[tf.Tensor, ...]:
        """The "kernel" or the "bias", in the form that an estimator needs."""
        mean, log_stddev = self.mean_and_log_stddev(part)
        draws = {"noise": noise.normal(mean)} if noise else {}
        if isinstance(self.prior, ZeroSpike):
            mask = getattr(self, f"{part}_mask")
            return form(mask * mean, mask * tf.exp(log_stddev), **draws)
        lent = call_mode().shortcuts
        if lent:
            return lent.weights_as(self, part, form, **draws)
        return form(mean, tf.exp(log_stddev), **draws)

    def _add_variable(self, name: str, value: NDArray[np.floating], *, trainable: bool) -> None:
        def initializer(shape: tf.TensorShape, dtype: tf.DType | None = None) -> tf.Tensor:
            return tf.constant(value, tf.float32)

        weight = self.add_weight(name, value.shape, initializer=initializer, trainable=trainable)
        setattr(self, name, weight)

    def _posterior(self, part: str) -> distributions.Distribution:
        mean, log_stddev = self.mean_and_log_stddev(part)
        normal = distributions.Normal(mean, getattr(self, f"{part}_mask", 1) * tf.exp(log_stddev))
        return distributions.Independent(normal, mean.shape.rank)
