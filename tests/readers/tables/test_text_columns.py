import uuid

import numpy as np
import pandas as pd
import pytest

import tfpacbayes as pb
from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import TEXT, Column, Schema
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.sources import read_source

ROWS = 120
WORDS = ["the", "parcel", "came", "late", "and", "nobody", "answered", "my", "call", "again"]
NAMES = ["Anna", "Olu", "Wei", "Marta", "Jonas", "Priya", "Smith", "Okafor", "Berg", "Costa"]
ONE_TEXT = Schema(input_shape=(text_rows.WIDTH,), columns=(Column("note", TEXT),))


def joined(pieces, count, between=" "):
    rng = np.random.default_rng(0)
    return [between.join(rng.choice(list(pieces), count)) for _ in range(ROWS)]


def table(**columns):
    return pd.DataFrame({**columns, "label": np.arange(ROWS) % 2})


def texts_in(x):
    return [text.decode() for text in text_rows.decode(x[:, -text_rows.WIDTH :])]


PROSE = {
    "sentences": joined(WORDS, 9),
    "queries": joined(WORDS, 3),
    "capitals": [text.upper() for text in joined(WORDS, 9)],
    "russian": joined(["посылка", "пришла", "поздно", "никто", "не", "ответил"], 5),
    "chinese": joined("包裹来得太晚了没有人接电话", 14, ""),
    "mostly empty": [text if row % 4 == 0 else "" for row, text in enumerate(joined(WORDS, 9))],
    "with numbers": [f"{row} {text}" for row, text in enumerate(joined(WORDS, 9))],
}
OTHERS = {
    "identifiers": [str(uuid.UUID(int=7**40 * row % 2**128)) for row in range(ROWS)],
    "names": [f"Berg, Mrs. {name}" for name in joined(NAMES, 3)],
    "addresses": [f"{row} {name} Street, Leeds" for row, name in enumerate(joined(NAMES, 2))],
    "mail": [f"{name}@example.org" for name in joined(WORDS, 4, ".")],
    "answers": ["I neither agree nor disagree with any of this", "I do not agree at all"] * 60,
    "dna": joined("ACGT", 60, ""),
    "codons": joined(["acg", "tta", "ggc", "cat"], 20),
    "chinese names": joined("王李张伟芳娜敏静", 3, ""),
    "dates": pd.date_range("2024-01-01", periods=ROWS).strftime("%d %B %Y 2:30 pm"),
}


def test_only_prose_is_detected():
    source = pb.read_data(table(**PROSE, **OTHERS), detect_text=True)
    assert [column.name for column in source.columns] == [*OTHERS, *PROSE]
    assert [column.name for column in source.columns if column.is_text] == list(PROSE)
    assert source.train.x.shape == (ROWS, len(OTHERS) + len(PROSE) * text_rows.WIDTH)
    assert not any(repr(name) in warning for warning in source.warnings for name in PROSE)


def test_flags_and_an_existing_model_overrule_the_detection():
    frame = table(note=PROSE["sentences"], who=OTHERS["names"], size=np.arange(ROWS) / 7)
    source = pb.read_data(frame, detect_text=True, text=["WHO"], categorical=["note"])
    assert source.columns == (("note", True), ("size", False), ("who", TEXT))
    assert texts_in(source.train.x) == OTHERS["names"]
    np.testing.assert_allclose(source.train.x[:, 1], frame["size"], 1e-6)

    as_released = pb.read_data(frame)
    assert as_released.columns == (("note", True), ("who", True), ("size", False))
    assert "looks like free text" in as_released.warnings[0]
    again = pb.read_data(frame, detect_text=True, schema=Schema(columns=as_released.columns))
    np.testing.assert_array_equal(again.train.x, as_released.train.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ["nite"]}, "Did you mean 'note'"),
        ({"text": ["label"]}, "is no feature"),
        ({"text": ["note"], "categorical": ["note"]}, "both"),
        ({"categorical": ["note"], "schema": ONE_TEXT}, "or text to the model"),
        ({"text": ["note"], "schema": Schema(input_shape=(1,))}, "is no text to the model"),
    ],
)
def test_clashes_are_refused(options, message):
    with pytest.raises(pb.DataError, match=message):
        pb.read_data(table(note=PROSE["sentences"]), **options)


def test_a_file_and_its_frame_give_the_same_texts_and_say_what_is_cut(tmp_path):
    notes = ['He said "no", twice;\nthen left 🙂', "NA", "é" * 2000, " 007 ", *PROSE["queries"][4:]]
    table(note=notes).to_csv(path := tmp_path / "notes.csv", index=False)
    source = pb.read_data(path, text=["note"])
    assert texts_in(source.train.x) == [notes[0], "", "é" * 1536, "007", *notes[4:]]
    (warning,) = source.warnings
    assert "1 of 120 texts past the limit of 3,072 bytes of UTF-8, the first in row 4" in warning
    from_frame = pb.read_data(pd.read_csv(path), text=["note"])
    np.testing.assert_array_equal(from_frame.train.x, source.train.x)


def test_a_file_to_predict_may_hold_the_text_alone(tmp_path):
    notes = ["late; again", "late, but; fine", "a|b; c"]
    pd.DataFrame({"Note": notes}).to_csv(path := tmp_path / "new.txt", index=False)
    options = ReadOptions(schema=ONE_TEXT, to_predict=True)
    assert texts_in(read_source(path, options).train.x) == notes
    path.write_text("One text,\nof two lines.")
    assert texts_in(read_source(path, options).train.x) == ["One text,\nof two lines."]
