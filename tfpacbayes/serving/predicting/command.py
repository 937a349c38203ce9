"""What `tfpacbayes predict` does."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from tfpacbayes.data.text import listed
from tfpacbayes.serving.predicting import csv_output
from tfpacbayes.serving.predicting.predict import predict


def predict_to_csv(
    export: str,
    data: str,
    out: str | TextIO,
    *,
    label: str | None,
    group: str | None,
    ignore: Sequence[str],
    seed: int | None,
    overwrite: bool,
) -> str:
    """Writes the predictions to a file or a stream, and returns a summary."""
    target = Path(os.path.expanduser(out)).resolve() if isinstance(out, str) else out
    if isinstance(target, Path):
        if target == Path(os.path.expanduser(data)).resolve():
            raise FileExistsError(f"--out would replace the data, {data}. Choose another path.")
        csv_output.check_destination(target, overwrite=overwrite)
    found = predict(export, data, label=label, groups=group, ignore=ignore, seed=seed, details=True)
    lines = [str(found)]
    guarded = [
        name for name in (*(found.class_names or ()), *found.files) if csv_output.is_formula(name)
    ]
    if guarded:
        lines.append(
            f"A spreadsheet would take {listed(guarded, 4)} for formulas, so an apostrophe is "
            "written before them."
        )
    if isinstance(target, Path):
        csv_output.write_file(found, target)
        lines.append(f"Predictions: {out}")
    else:
        csv_output.write(found, target)
    return "\n".join(lines)
