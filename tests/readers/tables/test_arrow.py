"""Arrow's way through a file gives exactly what the csv module's does."""

import random

import numpy as np
import pyarrow as pa
import pytest

from tfpacbayes.data import spool
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, csv_files, headers, text_encoding, to_predict
from tfpacbayes.readers.tables.arrow.arrow_cells import ArrowCells

CELLS = ["1", "2.5", "", "NA", "é", '"a,b"', '"a""b"', " 7", "a b", '""']
SLIPS = [
    *(b'"', b'""', b' "', b'" ', b" ", b",", b"\n", b"\r", b"\r\n", b"\0", b"\xe9", b"\t", b"\\"),
    *(b"\xef\xbb\xbf", b"\n,,\n", b"\n\xc2\xa0,\x1c, \n", b"\na,b,y\n", b"\n\n", b'"\n"', b"\n \n"),
]


def untidy_file(rng):
    end, newline = rng.choice(["", "", ","]), rng.choice(["\n", "\r\n"])
    rows = [",".join(rng.choices(CELLS, k=3)) for _ in range(rng.randint(1, 30))]
    lines = [*rng.choice([[], [], ["title", ""], ["sep=,"]]), *(r + end for r in ["a,b,y", *rows])]
    content = (newline.join(lines) + rng.choice(["", newline])).encode()
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        place = rng.randrange(len(content) + 1)
        content = content[:place] + rng.choice(SLIPS) + content[place:]
    return content


@pytest.fixture
def cells_of(monkeypatch):
    """A file's numbered rows and warnings, or its refusal; and whether Arrow read any of it."""
    kinds = set()

    def rows_of(table, *_):
        rows = []
        for _ in range(2):  # The second pass may use what the first kept.
            for numbers, columns in table.batches(range(len(table.header))):
                kinds.add(type(columns[0]))
                rows += zip(numbers, *columns, strict=True)
        return Source(rows, None, None, 0, None, None)

    def read(path, is_input):
        kinds.clear()
        try:
            source = csv_files.read_csv(
                path, Options(None, (), (), Schema(), False, to_predict=is_input)
            )
        except DataError as error:
            return str(error), ArrowCells in kinds
        return (source.name, source.warnings), ArrowCells in kinds

    monkeypatch.setattr(to_predict, "reader_for", lambda _: rows_of)
    monkeypatch.setattr(text_encoding, "encoding_of", lambda _: "utf_8")  # Guessing is slow.
    monkeypatch.setattr(headers, "_HEAD_ROWS", 4)  # Or the head would find every fault first.
    return read


@pytest.mark.slow
def test_untidy_files_give_the_same_rows_and_refusals(cells_of, tmp_path, monkeypatch):
    rng, path, by_arrow = random.Random(0), tmp_path / "t.csv", 0
    for _ in range(200):
        path.write_bytes(untidy_file(rng))
        monkeypatch.setattr(headers, "_BATCH_BYTES", rng.choice([100, 600, 10**4]))
        monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", rng.choice([800, 10**6]))
        is_input = rng.random() < 0.3
        found, was_quick = cells_of(path, is_input)
        with monkeypatch.context() as patch:
            patch.setattr("tfpacbayes.readers.tables.arrow.blocks._skip_header", lambda *_: False)
            assert cells_of(path, is_input) == (found, False), path.read_bytes()
        by_arrow += was_quick
    assert by_arrow > 80


@pytest.mark.parametrize("mark", ["", ".", ","])
def test_numbers_are_those_of_the_grammar(mark):
    rng, taken = random.Random(0), 0
    texts = ["".join(rng.choices("0123456789.,-+eE ", k=rng.randint(0, 5))) for _ in range(600)]
    long = ["0.1000000000000000055511151231257827", "16777217.0000000001", "1e999", "1e-999"]
    for text in [*texts, *long, "nan", "NaN", "inf", "Infinity", "?", "0x1", "1_0", "１"]:
        first = rng.choice(["NA", "1"])
        values = ArrowCells(pa.array(["word", first, text, "7"]))[1:].plain_numbers(mark)
        if values is not None:
            expected = np.nan if cells.is_missing(text) else cells.number(text, mark or ".")
            np.testing.assert_equal(values.tolist(), [np.nan if first == "NA" else 1, expected, 7])
            assert mark or "." not in text
            taken += 1
    assert taken > 100
