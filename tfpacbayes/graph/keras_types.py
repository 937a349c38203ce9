"""Types for what may come from either Keras."""

from typing import TypeAlias

import keras
import tensorflow as tf
import tf_keras

KerasModel: TypeAlias = keras.Model | tf_keras.Model
KerasLayer: TypeAlias = keras.Layer | tf_keras.layers.Layer
KerasVariable: TypeAlias = keras.Variable | tf.Variable
