"""What `tfpacbayes predict` does: it writes predictions as CSV, in which names stay text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from tfpacbayes import storage
from tfpacbayes.data.names import as_number, fold, quote_all
from tfpacbayes.data.spool import chunks
from tfpacbayes.serving.predicting.predict import Predictions, predict

_CELLS_AT_ONCE = 2**18
_FIRST_COLUMN = "prediction"
_FLAGS = ("abstained", "unknown_category", "out_of_range")
_OUR_HEADER = re.compile(rf'{_FIRST_COLUMN}(,("?probability_.*|file|split|{"|".join(_FLAGS)}))*\n?')
# A lone sign, as in the classes + and -, starts no formula.
_FORMULA = re.compile(r"\s*[-+=@].", re.DOTALL)
# An identifier must stay as it is, to be joined on. So +49-17 and @name do, but no call or link.
_RUNS_CODE = re.compile(r"\s*(=.|[-+@].*([A-Za-z]\s*\(|[|!]))", re.DOTALL)
# Spreadsheets in some countries split at semicolons or tabs.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def predict_to_csv(
    export: str,
    data: str,
    out: str | TextIO,
    *,
    ids: Sequence[str],
    overwrite: bool,
    **options: Any,
) -> str:
    """Writes the predictions to a file or a stream, and returns a summary. See `predict`."""
    target = Path(os.path.expanduser(out)).resolve() if isinstance(out, str) else out
    if isinstance(target, Path):
        if target == Path(os.path.expanduser(data)).resolve():
            raise FileExistsError(f"--out would replace the data, {data}. Choose another path.")
        check_destination(target, overwrite=overwrite, ids=ids)
    found = predict(export, data, ids=ids, details=True, **options)
    header = [name for name, _ in _columns(found, slice(0, 0))]
    for name in (name for name in found.ids if header.count(name) > 1):
        raise ValueError(f"The predictions have a column {name!r} of their own. Rename yours.")
    lines = [str(found)]
    guarded = [name for name in (*(found.class_names or ()), *found.files) if _is_formula(name)]
    guarded += [cell for cells in found.ids.values() for cell in cells if _RUNS_CODE.match(cell)]
    if guarded:
        lines.append(
            f"A spreadsheet would take {quote_all(guarded, 4)} for formulas, so an apostrophe is "
            "written before them."
        )
    if isinstance(target, Path):
        storage.write_file(target, map(str.encode, _lines(found)))
        lines.append(f"Predictions: {out}")
    else:
        target.writelines(_lines(found))
    return "\n".join(lines)


def check_destination(path: Path, *, overwrite: bool, ids: Sequence[str] = ()) -> None:
    """Raises FileExistsError if writing there would lose anything but earlier predictions."""
    if path.suffix.lower() in (".xlsx", ".parquet", ".npz", ".gz", ".zip"):
        raise ValueError(f"Predictions are written as CSV. Let {path} end in .csv.")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is a folder or a device. Name a file, such as out.csv.")
    if overwrite or not path.exists():
        return
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.readline(2**20)
    start = "".join(f"{as_cell(name)}," for name in ids)
    ours = header[len(start) :] if fold(header[: len(start)]) == fold(start) else header
    if header and not _OUR_HEADER.fullmatch(ours):
        raise FileExistsError(
            f"{path} exists and holds no predictions. Choose another path, or pass --overwrite."
        )


def _lines(found: Predictions) -> Iterator[str]:
    """A header, and a line for each input, many at a time."""
    header = [name for name, _ in _columns(found, slice(0, 0))]
    yield ",".join(map(as_cell, header)) + "\n"
    for rows in chunks(len(found), _CELLS_AT_ONCE // len(header)):
        columns = [cells for _, cells in _columns(found, rows)]
        yield "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def _is_formula(text: str) -> bool:
    """Whether a spreadsheet would evaluate the text."""
    return bool(_FORMULA.match(text)) and as_number(text) is None


def as_cell(text: str) -> str:
    """A name as a cell, behind an apostrophe if it would be a formula."""
    return _quoted(f"'{text}" if _is_formula(text) else text)


def _quoted(text: str) -> str:
    text = text.encode("utf-8", "backslashreplace").decode()
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _columns(found: Predictions, rows: slice) -> Iterator[tuple[str, Iterable[str]]]:
    outputs = found.outputs
    for name, cells in found.ids.items():
        yield (
            name,
            [_quoted(f"'{cell}" if _RUNS_CODE.match(cell) else cell) for cell in cells[rows]],
        )
    if "value" in outputs:
        # The shortest text of a float32 is another number in float64: 1.7000001e9 for 1700000128.
        yield _FIRST_COLUMN, [f"{value:.12g}" for value in outputs["value"][rows].tolist()]
    else:
        probabilities = outputs["probabilities"][rows]
        names = found.class_names or tuple(map(str, range(probabilities.shape[1])))
        cells = list(map(as_cell, names))
        yield _FIRST_COLUMN, [cells[number] for number in outputs["label"][rows].tolist()]
        for name, column in zip(names, probabilities.T, strict=True):
            yield f"probability_{name}", [f"{value:.6g}" for value in column.tolist()]
    for name in _FLAGS:
        if name in outputs:
            yield name, map(str, outputs[name][rows].tolist())
    if found.files:
        yield "file", map(as_cell, found.files[rows])
    start = found.test_start
    if start is not None:
        yield "split", ["train" if row < start else "test" for row in range(len(found))[rows]]
