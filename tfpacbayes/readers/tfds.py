"""Reads classification data sets from tensorflow-datasets. Importing this imports TensorFlow."""

from __future__ import annotations

import difflib
import math
import os

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfpacbayes.data.source import Examples, Source, image_shape_of, value_range_of
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, limits
from tfpacbayes.readers.labels import skipped_rows_warnings

_BATCH_BYTES = 1 << 22
_NAME_FORM = "Write tfds:NAME, tfds:NAME/CONFIG or tfds:NAME:VERSION, such as tfds:mnist."
_REMEDY = "Choose another data set, or prepare this one yourself and use the Python interface."


def read_tfds(name: str, *, skip_unlabelled: bool) -> Source:
    """Reads a data set, after downloading and preparing it unless that was done before.

    Prepared data sets are kept in $TFDS_DATA_DIR, or else in ~/tensorflow_datasets.
    """
    title = f"tfds:{name}"
    builder = _find_builder(name, title)
    # This comes first so that nothing is downloaded only to be refused.
    inputs, labels = _supervised_features(builder.info, title)
    if not builder.is_prepared():
        _prepare(builder, title)

    splits = {key for key, split in builder.info.splits.items() if split.num_examples}
    if "train" not in splits:
        listed = ", ".join(sorted(splits)) or "none"
        raise DataError(f"{title} has no train split. Its splits are: {listed}. {_REMEDY}")
    found: dict[str, Examples] = {}
    skipped, warnings = [], []
    for split in (name for name in ("train", "test", "validation") if name in splits):
        if "test" in found:
            break
        examples = _read_split(builder, split, inputs, title)
        unlabelled = builder.info.splits[split].num_examples - len(examples.y)
        if not len(examples.y):
            if split == "train":
                raise DataError(f"The train split of {title} has no labels. {_REMEDY}")
            warnings.append(f"The {split} split is not used, since its labels are withheld.")
            continue
        if unlabelled and not skip_unlabelled:
            raise DataError(
                f"The {split} split of {title} has {unlabelled:,} examples without a label. Pass "
                "--skip_unlabelled to leave them out."
            )
        found[split] = examples
        skipped.append(unlabelled)

    train, config = found["train"], builder.builder_config
    return Source(
        name=files.folder_name(f"{builder.name}-{config.name}" if config else builder.name),
        train=train,
        test=found.get("test") or found.get("validation"),
        classes=labels.num_classes,
        image_shape=image_shape_of(train.x.shape[1:]),
        value_range=value_range_of(train.x.dtype),
        class_names=tuple(labels.names),
        test_is_validation="validation" in found,
        warnings=(*skipped_rows_warnings(sum(skipped)), *warnings),
        skipped_unlabelled=skipped[0],
        skipped_in_test=sum(skipped[1:]),
    )


def _find_builder(name: str, title: str) -> tfds.core.DatasetBuilder:
    try:
        parsed, options = tfds.core.naming.parse_builder_name_kwargs(name)
    except (ValueError, TypeError) as error:
        raise DataError(f"'{title}' is not the name of a data set. {_NAME_FORM}") from error
    if parsed.namespace:
        # tfds would look for it in a remote index, and offline it retries for minutes.
        raise DataError(f"{title} is a community data set, which is not supported. {_NAME_FORM}")
    # tfds reads the variable only once, when it is imported.
    data_dir = os.environ.get("TFDS_DATA_DIR")
    if data_dir and "data_dir" not in options:
        options["data_dir"] = os.path.expanduser(data_dir)
    try:
        return tfds.builder(parsed.name, **options)
    except tfds.core.registered.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        close = difflib.get_close_matches(parsed.name, known, n=1)
        hint = f"Did you mean tfds:{close[0]}?" if close else "tfds.list_builders() has the names."
        raise DataError(f"tensorflow-datasets has no data set called '{name}'. {hint}") from error
    except Exception as error:  # Each builder is its own program, and raises what it likes.
        _check_configuration(parsed.name, options.get("config"))
        raise DataError(
            f"Cannot open {title}: {_summary(error)} Check the name and the version. "
            "If the data set was prepared before, delete its folder to prepare it again."
        ) from error


def _check_configuration(name: str, config: str | None) -> None:
    if config is None or name not in tfds.list_builders(with_community_datasets=False):
        return
    configs = list(tfds.builder_cls(name).builder_configs)
    if config not in configs:
        listed = ", ".join(configs[:20]) + (", ..." if len(configs) > 20 else "")
        raise DataError(
            f"There is no configuration '{config}'. The configurations of tfds:{name} are: "
            f"{listed or 'none'}. {_NAME_FORM}"
        )


def _supervised_features(
    info: tfds.core.DatasetInfo, title: str
) -> tuple[tfds.features.TensorInfo, tfds.features.ClassLabel]:
    """Returns the input and label features, if they suit a classifier."""
    keys = info.supervised_keys
    if not keys:
        raise DataError(f"{title} has no supervised keys, so its label is unknown. {_REMEDY}")
    if len(keys) != 2 or not all(isinstance(key, str) for key in keys):
        raise DataError(
            f"{title} has the supervised keys {keys}, not one input and one label. {_REMEDY}"
        )
    inputs, labels = (info.features[key] for key in keys)
    if not isinstance(labels, tfds.features.ClassLabel) or not labels.num_classes:
        raise DataError(
            f"The label '{keys[1]}' of {title} is a {type(labels).__name__}, not a ClassLabel "
            f"with a known number of classes. {_REMEDY}"
        )
    tensor = inputs.get_tensor_info()
    if not isinstance(tensor, tfds.features.TensorInfo) or (
        np.dtype(tensor.np_dtype).kind not in "biuf"
    ):
        raise DataError(
            f"The input '{keys[0]}' of {title} is a {type(inputs).__name__}, not one array of "
            f"numbers. {_REMEDY}"
        )
    if tensor.shape is None or None in tensor.shape:
        raise DataError(
            f"The input '{keys[0]}' of {title} varies in shape: {tensor.shape}. {_REMEDY}"
        )
    return tensor, labels


def _prepare(builder: tfds.core.DatasetBuilder, title: str) -> None:
    try:
        # The mirror on Google Cloud Storage is retried for minutes when there is no network.
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except Exception as error:  # Network, checksum, disk, or the builder's own code.
        raise DataError(
            f"Cannot download and prepare {title}: {_summary(error)} Check the network, or set "
            "TFDS_DATA_DIR to a folder where the data set is already prepared."
        ) from error


def _read_split(
    builder: tfds.core.DatasetBuilder, split: str, inputs: tfds.features.TensorInfo, title: str
) -> Examples:
    """Returns the examples of a split that have a label. tfds gives the others -1."""
    count = builder.info.splits[split].num_examples
    shape = tuple(inputs.shape) or (1,)
    row_bytes = math.prod(shape) * np.dtype(inputs.np_dtype).itemsize + 8
    limits.check_row_values(math.prod(shape), title)
    limits.require_disk(count * row_bytes, f"The {split} split of {title}")
    x, y = Spool(shape, inputs.np_dtype), Spool((), np.int64)
    damaged = f"Delete {builder.data_dir} to prepare it again."
    filled = 0
    try:
        dataset = builder.as_dataset(
            split=split,
            as_supervised=True,
            shuffle_files=False,
            read_config=tfds.ReadConfig(try_autocache=False),  # A cache would be a second copy.
        )
        for rows, labels in dataset.batch(1 + _BATCH_BYTES // row_bytes).as_numpy_iterator():
            if (labels >= 0).any():
                x.append(rows[labels >= 0])
                y.append(labels[labels >= 0])
            filled += len(labels)
    except DataError:  # The disk is full, and the data set is not to blame.
        raise
    except (tf.errors.OpError, OSError, ValueError) as error:
        raise DataError(
            f"Cannot read the {split} split of {title}: {_summary(error)} {damaged}"
        ) from error
    except NotImplementedError as error:
        raise DataError(
            f"{title} was prepared in a file format that tf.data cannot read. {damaged}"
        ) from error
    if filled != count:
        raise DataError(
            f"The {split} split of {title} has {filled:,} of its {count:,} examples. {damaged}"
        )
    return Examples(x.array(), y.array())


def _summary(error: Exception) -> str:
    """Returns an error on one line. Those of tfds can run to pages."""
    text = " ".join(str(error).split()) or type(error).__name__
    return f"{text[:600]}..." if len(text) > 600 else f"{text.rstrip('.')}."
