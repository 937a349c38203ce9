"""What to do about a layer that is not on the allow-list."""

from collections.abc import Iterable

_BEFOREHAND = "Do this step before the model, by a rule that does not look at the examples"
_SEQUENCES = (
    "Use Conv1D and pooling instead. If it was trained on other data, freeze it and all that "
    'precedes it, and pass public_weights="frozen".'
)
_REMEDIES = {
    "LSTM GRU SimpleRNN RNN Bidirectional ConvLSTM1D ConvLSTM2D": _SEQUENCES,
    "MultiHeadAttention GroupedQueryAttention Attention AdditiveAttention": _SEQUENCES,
    "Lambda": "Write it with layers, such as Rescaling, Add or Reshape.",
    "TimeDistributed EinsumDense": "Use Dense, which acts on the last axis, or Conv1D.",
    "Conv3D Conv1DTranspose Conv2DTranspose DepthwiseConv1D SeparableConv1D": (
        "Use Conv1D or Conv2D."
    ),
    "GroupNormalization RMSNormalization UnitNormalization": "Use LayerNormalization.",
    "StringLookup IntegerLookup CategoryEncoding Hashing Discretization FeatureSpace": (
        "Use tfpacbayes.Columns, which learn_prior fits on the prior's split."
    ),
    "TextVectorization": f"{_BEFOREHAND}, and give an Embedding layer the tokens' numbers.",
    "CenterCrop RandomCrop": "Use Cropping2D or Resizing.",
    "Masking": "Remove it, and pad with a value that the network can learn to ignore.",
}
BARE_OPERATION = (
    "a bare tensor operation can be audited only if it is +, -, *, division by a number, "
    "concatenate or relu, on float32 tensors of one rank. Use a layer, such as Add or Rescaling."
)


def for_unknown_layer(class_name: str, known: Iterable[str]) -> str:
    """The cause of the refusal, and its remedy."""
    remedy = next(
        (text for names, text in _REMEDIES.items() if class_name in names.split()),
        f"Replace it with any of: {', '.join(sorted(known))}.",
    )
    cause = "the audit does not know this layer, so it may hide fitted values or mix examples."
    return f"{cause} {remedy}"
