"""Turns whatever a library raises on a damaged file into one clear error."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator

from tfpacbayes.errors import DataError

COPY_AGAIN = "Download or copy the file again."


@contextlib.contextmanager
def damage_reported(what: object, expected: str) -> Iterator[None]:
    """Reports that `what` is damaged, or is not what was `expected`, such as "a zip archive"."""
    try:
        yield
    except (DataError, PermissionError):
        raise
    except Exception as error:  # zipfile, zlib and each parser raise a dozen kinds.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DataError(
                f"There is no room to unpack {what}. Free some space, or set TMPDIR to a folder "
                "on a larger disk."
            ) from error
        raise DataError(
            f"{what} is truncated, damaged or not {expected} "
            f"({str(error)[:100] or type(error).__name__}). {COPY_AGAIN}"
        ) from error
