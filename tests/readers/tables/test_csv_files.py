import csv
import gzip
import io
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfpacbayes.data import spool
from tfpacbayes.data.categories import category_codes
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import csv_files, headers

CLEAN = "age,size,price,label\n31,1.5,1200.25,thé\n-4,,0.125,café\n57,2.25,33000,thé\n"
X = np.array([[31, 1.5, 1200.25], [-4, MISSING, 0.125], [57, 2.25, 33000]], np.float32)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
MESSY = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("33000", "33.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "thousands commas": QUOTED.replace("1200", "1,200").replace("33000", "33,000"),
    "quoted decimal commas": QUOTED.replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "utf-8 mark": QUOTED.encode("utf-8-sig"),
    **{name: ("\ufeff" + CLEAN).encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32-le")},
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "accents apart": CLEAN.replace("é", "e\u0301", 1),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Prices, 2024\n\n" + CLEAN,
    "padded title": "Prices;;;\nBy;Ann;;\n;;;\n" + GERMAN,
    "groups above the names": "Person,,Goods,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n , ,,\n"),
    "spaces": QUOTED.replace(",", " , ").replace("\n", " \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("é\n", "é,,\n"),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "label in capitals": CLEAN.replace("label", " LABEL "),
    "marker": CLEAN.replace(",,", ", N/A ,").replace("-4", "−4.0e0"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "my table.CSV"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(path, **options)

    return read


def table(**columns):
    """A file of these columns, and unless it is given, a label that none of them matches."""
    rows = len(next(iter(columns.values())))
    columns.setdefault("label", ["ab"[row % 3 == 0] for row in range(rows)])
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


@pytest.mark.parametrize("form", MESSY)
def test_messy_files_give_the_same_as_the_clean_one(read, form):
    source = read(MESSY[form])
    np.testing.assert_array_equal(source.train.x, X, strict=True)
    np.testing.assert_array_equal(source.train.y, np.array([1, 0, 1], np.int64), strict=True)
    assert source.columns == (("age", False), ("size", False), ("price", False))
    assert (source.class_names, source.labels_are_names) == (("café", "thé"), True)
    assert (source.name, source.classes) == ("my-table", 2)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(*[st.floats(width=32, allow_infinity=False)] * 2), max_size=5),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_numbers_survive_any_spelling(read, rows, separator, mark, encoding, quoting):
    rows = [(0.5, 1.0), (2.0, -3.0), *rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["Größe, cm", "b", "y"])
    writer.writerows([*(str(v).replace(".", mark) for v in r), i % 2] for i, r in enumerate(rows))
    source = read(text.getvalue().encode(encoding))
    np.testing.assert_array_equal(source.train.x, np.nan_to_num(np.float32(rows), nan=MISSING))
    assert source.columns[0].name == "Größe, cm"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows"),
        ("a b label\n1 2 x\n", "only one column"),
        ("5.1,3.5,cat\n4.9,3,dog\n", r"no header: row 1 has the number '5\.1' in column 1"),
        ("5,3,y\n4,3,n\n2,1,y\n", "no header"),
        ("a,b,a,y\n1,2,3,0\n", "'a' in both column 1 and column 3"),
        ("a,,b,y\n1,2,3,0\n4,5,6,1\n", "row 2, has '2' in column 2, which has no name"),
        (CLEAN + "1,2\n", "row 5, has 2 of the header's 4 cells: it ends before column 'price'"),
        (CLEAN + "\n1,2,3,4,thé\n", "row 6, has 'thé' in column 5"),
        (CLEAN + CLEAN, "row 5, repeats the header"),
        (CLEAN + '1,2,3,"thé\n1,2,3,thé\n', "row 5, column 4, opens a quote"),
        (CLEAN + '1,"2,3,thé\n1,2,3,thé\n1,2",3,thé\n', "row 5, column 2, opens a quote"),
        ("a;y\n1,234;0\n5;1\n", "column 'a', has '1,234' in row 2.*decimals or thousands"),
        ("a\ty\n5\t0\n1.234\t1\n", r"column 'a', has '1\.234' in row 3"),
        ('a,y\n"1,234",0\n5,1\n', "decimals or thousands"),
        ('a,b,y\n1.234,"1,5",0\n5,1,1\n', "decimals or thousands"),
        ("a;y\n1,5;0\n2.5;1\n", r"points, as '2\.5' in row 3, with decimal commas, as '1,5'"),
        (table(a=[1, 2, 3, 4, "1_0"]), "column 'a', .* '1_0' in row 6 .* --categorical=a"),
        (table(a=[*range(15), *["unknown"] * 15]), "'unknown' in row 17"),
        (table(a=["$1", "€2"]), "'€2' in row 3 is not like them"),
        (table(a=["(1)", "(2)", 3]), "not a plain number"),
        (table(a=[1, "-Inf"]), "'-Inf' in row 3, which is infinite"),
        (table(a=[*range(9), "4e38"]), "'4e38' in row 11, which is infinite or beyond float32"),
        ("a,b\n1,2\n", "--label=NAME. Its columns are: 'a', 'b'"),
        ("a,class,target\n1,2,3\n", "Which column"),
        (b"PK\3\4\0\0", "workbook"),
        (CLEAN.encode() + b"1,2,\0\0\0", "line 5, holds a NUL"),
        (CLEAN.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (CLEAN.encode() + b"1,2,3,\x81", "not UTF-8, UTF-16 or Windows-1252"),
        (CLEAN.encode("utf-16")[:-1], "truncated"),
        (gzip.compress(CLEAN.encode())[:-5], "truncated, damaged or not a gzip file"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_an_ambiguous_or_damaged_file_is_refused_with_the_place(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("a,y\n1.234,0\n5,1\n", 1.234),
        ("a;y\n1,234;0\n0,500;1\n", 1.234),
        ("a;b;y\n1,234;2,5;0\n5;1;1\n", 1.234),
        ("a;b;y\n1.234;2,5;0\n5;1;1\n", 1234),
        ("a\tb\ty\n1,234\t2.5\t0\n5\t1\t1\n", 1234),
    ],
)
def test_other_cells_settle_what_a_mark_means(read, content, value):
    assert read(content).train.x[0, 0] == np.float32(value)


def test_numbers_may_name_columns(read):
    assert read("400,402,class\n1,2,0\n3,4,1\n").columns[1] == ("402", False)
    assert read("0,1,2\n5,6,0\n7,8,1\n", label="2").train.x.tolist() == [[5, 6], [7, 8]]


def test_categories_are_hashed_as_an_export_hashes_them(read):
    content = table(
        Town=[" Köln", "Bonn, Ost\nund West", "?"], zip=[10, "20.0", ""], ok=["TRUE", "false", ""]
    )
    source = read(content, categorical=[" ZIP "])
    assert source.columns == (("Town", True), ("zip", True), ("ok", False))
    expected = category_codes([["Köln", "10"], ["Bonn, Ost\nund West", "20"], ["", ""]])
    np.testing.assert_array_equal(source.train.x[:, :2], expected)
    assert source.train.x[:, 2].tolist() == [1, 0, MISSING]


def test_a_rows_encoding_owes_nothing_to_the_others_or_to_the_batches(read, monkeypatch):
    a, b = [f"{i}.5" if i % 7 else "" for i in range(40)], [f"c{i % 5}" for i in range(40)]
    whole = read(table(a=a, b=b)).train.x
    monkeypatch.setattr(headers, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 50)
    part = read(table(a=a[:10:-1], b=b[:10:-1])).train.x
    assert isinstance(part, np.memmap)
    np.testing.assert_array_equal(part, whole[:10:-1])


def test_options_choose_the_columns(read):
    source = read("ID,t,T,Kind\n1,2,3,a\n4,5,6,b\n", label=" kind", ignore=["id", "T"])
    assert (source.columns, source.train.x.tolist()) == ((("t", False),), [[2], [5]])


def test_a_models_columns_and_classes_are_followed(read):
    columns = (Column("Price", False), Column("age", True))
    schema = Schema(columns=columns, class_names=("thé", "eau", "café"))
    source = read(CLEAN, schema=schema)
    assert (source.columns, source.classes, source.train.y.tolist()) == (columns, 3, [0, 2, 0])
    np.testing.assert_array_equal(source.train.x[:, 0], X[:, 2])
    np.testing.assert_array_equal(source.train.x[:, 1], category_codes(["31", "-4", "57"]))
    assert read("drink,age,price\neau,1,2\n", schema=schema).train.y.tolist() == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "labl"}, "no column 'labl', for --label.*Did you mean 'label'"),
        ({"categorical": ["x"]}, "no column 'x', for --categorical"),
        ({"label": "age", "ignore": ["age"]}, "is the label"),
        ({"ignore": ["age", "size", "price"]}, "no columns to use as features"),
        ({"schema": Schema(columns=(Column("x", False),))}, "no column 'x', for the model"),
        ({"schema": Schema(columns=(Column("age", False),)), "label": "age"}, "an input"),
        ({"schema": Schema(columns=(Column("label", False),)), "label": "age"}, "takes numbers"),
        ({"schema": Schema(class_names=("thé", "eau"))}, "row 3, has the label 'café'"),
    ],
)
def test_options_that_do_not_fit_the_file_are_refused(read, options, message):
    with pytest.raises(DataError, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (MESSY["title"], "The header is row 3. Skipped above it: 'Prices,2024'."),
        (MESSY["windows"], "read as Windows-1252"),
        (MESSY["index"], "Left out the first column"),
        (table(a=[1, 2], b=["", ""]), "column 'b', has no values"),
        (table(town=["Oslo", "OSLO", "Bonn"]), "Unicode form: 'OSLO', 'Oslo'."),
        (table(doors=[2, 3, 4, "5more"]), "though it holds mostly numbers"),
        (table(mass=[f"Room {i % 15}" for i in range(30)]), "quantities or dates"),
    ],
    ids=lambda value: value[:24],
)
def test_warnings(read, content, warning):
    (found,) = read(content).warnings
    assert warning in found


def test_ordinary_columns_are_not_warned_of(read):
    content = table(price=[i * 7919 % 10007 for i in range(30)], flag=[i % 2 for i in range(30)])
    assert read(content).warnings == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    "note", ["Dear Ann, hello\nsee you", "Paid on May 5, 2024\nthanks", "a\nb, c\nd", "one\r\ntwo"]
)
@pytest.mark.parametrize("order", [("note", "label"), ("label", "note")])
def test_a_cell_may_hold_separators_and_line_breaks(read, note, order):
    columns = {"note": [note, "late", "ok", "ok"], "label": [0, 1, 1, 0]}
    source = read(table(**{name: columns[name] for name in order}))
    assert (source.train.y.tolist(), source.warnings) == ([0, 1, 1, 0], ())
    assert source.train.x[0, 0] == category_codes([note]).numpy()[0]


def test_rows_of_text_between_stray_quotes_are_never_lost_in_silence(read):
    with pytest.raises(DataError, match="row 2, column 1, opens a quote"):
        read('note,label\n"big,a\nsmall,b\n5",b\nok,a\n')
    with pytest.raises(DataError, match="row 2, column 1, opens a quote"):
        read('note,label\n"big,c\n5",b\nok,a\n')
    with pytest.raises(DataError, match="row 4, column 2, opens a quote"):
        read('n, note, label\n1, ok, a\n2, ok, b\n3, "big, a\n4, 5", b\n')
    # Among so many rows of two labels, "c" is hardly a third.
    (warning,) = read('note,label\n"big,c\n5",b\n' + "ok,a\nok,b\n" * 15).warnings
    assert "row 2, column 1, is read as one cell of 2 lines" in warning


@pytest.mark.slow
@pytest.mark.parametrize(("separator", "inner"), ["\t,", "\t;", ";,", ",|", "|,"])
@pytest.mark.parametrize("title", ["", "Films\n"])
def test_cells_may_hold_other_separators(read, separator, inner, title):
    rows = [f"p{inner}q{inner}r{i % 3}{separator}{i % 2}\n" for i in range(12)]
    source = read("".join([title, f"tags{separator}label\n", *rows]))
    assert (source.columns, len(source.train.y)) == ((("tags", True),), 12)


@pytest.mark.parametrize(("separator", "mark"), ["\t.", "|.", ";,"])
def test_three_decimals_in_every_cell_are_decimals(read, separator, mark):
    content = "x;y\n1.250;0\n;1\n-12.000;1\n".replace(";", separator).replace(".", mark)
    source = read(content)
    assert source.train.x[:, 0].tolist() == [1.25, MISSING, -12]
    assert "three decimals" in source.warnings[0]


UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
WESTERN = [("é", "ß"), ("5 °C", "½"), ("ÆØÅ", "“x”")]
OTHER = [("да", "нет"), ("中文", "猫"), ("😊", "✓"), ("لا", "نعم")]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [*itertools.product(UNICODE, WESTERN + OTHER), *itertools.product(["cp1252"], WESTERN)],
)
def test_text_is_the_same_wherever_a_block_ends(read, monkeypatch, encoding, labels):
    monkeypatch.setattr(csv_files, "_BLOCK_CHARACTERS", 64)
    for plain_rows in (0, 1, 9, 10, 11, 12, 13, 50):
        rows = ["1.5,a"] * plain_rows + [f"2,{label}" for label in labels * (1 + plain_rows)]
        line_break = "\r" if plain_rows % 2 else "\n"
        source = read(line_break.join(["x,y", *rows]).encode(encoding))
        assert set(source.class_names) - {"a"} == set(labels)


def test_a_file_in_two_encodings_is_never_misread_in_silence(read):
    start, end = "x,y\n1,thé\n".encode(), "2,café\n".encode("cp1252")
    for content in (start + end, b"x,y\n" + end + b"1,eau\n" * 19000 + start[4:]):
        with pytest.raises(DataError, match=r"mixes two encodings: line (2|19003) is UTF-8"):
            read(content)
    with pytest.raises(DataError, match="begins as UTF-8, but is truncated or in another"):
        read(start + b"1,eau\n" * 19000 + end)
