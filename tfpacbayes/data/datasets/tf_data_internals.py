"""The private names of tf.data that the audit reads. If one changes, the dataset is refused."""

import tensorflow as tf

from tfpacbayes.errors import CertificationError, unreadable_internals


class Step:
    """The last transformation of a dataset. The public way to it would copy all of the data."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self.dataset = dataset
        self.sources = [Step(source) for source in dataset._inputs()]
        self.lineage: list[Step] = sum((source.lineage for source in self.sources), [self])
        self.op_types: set[str] = set()  # Of the functions that it applies.
        for graph in (wrapper.function.graph.as_graph_def() for wrapper in dataset._functions()):
            for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
                self.op_types.update(node.op for node in nodes)
        # Classes are taken from examples, so that their names do not matter.
        one, kind = tf.data.Dataset.range(1), type(dataset)
        selections = one.take(1), one.skip(1), one.shard(2, 0), one.filter(lambda _: True)
        self.selects = kind in map(type, selections)
        self.shuffles = kind is type(one.shuffle(1, seed=0))
        self.concatenates = kind is type(one.concatenate(one))
        chooses = kind is type(tf.data.Dataset.choose_from_datasets([one, one], one))
        # The sources whose elements it passes on. A choice's first source holds the turns.
        self.joined = self.sources if self.concatenates else self.sources[1:] if chooses else []
        self.repeats = kind is type(one.repeat(2)) and int(dataset._count) != 1


def steps_of(dataset: tf.data.Dataset) -> list[Step]:
    """Reads a dataset's definition, once a known one has shown that reading still works."""
    try:
        known, last = Step(tf.data.Dataset.range(1).map(tf.negative).repeat(2)), Step(dataset)
        if not (known.repeats and known.sources and "Neg" in known.sources[0].op_types):
            raise AttributeError("a mapped and repeated dataset is not seen as such")
    except AttributeError as error:
        raise CertificationError(unreadable_internals("TensorFlow", error)) from error
    return last.lineage
