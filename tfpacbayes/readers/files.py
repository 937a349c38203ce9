"""Names and opens files that may be gzipped, zipped or damaged. It trusts no stated size."""

from __future__ import annotations

import contextlib
import errno
import gzip
import re
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO, cast

from tfpacbayes.data.names import quote
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits

COPY_AGAIN = "Download or copy the file again."
_EXPECTED = "a zip archive"
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # Flags of an entry.
_COMPRESSED = (".gz", ".xlsx", ".xlsm")
_UNPACK_IT = "If you trust it, unpack it yourself, and give the file or folder inside."


def file_title(path: Path) -> str:
    """Returns the name of the data set in a file: "wine" for wine.csv.gz."""
    is_packed = path.name.lower().endswith((".gz", ".csv.zip", ".tsv.zip"))
    return folder_name(Path(path.stem).stem if is_packed else path.stem)


def folder_name(text: str) -> str:
    """Returns `text` as a short name that any file system accepts."""
    return re.sub(r"[^\w.]+", "-", text)[:64].strip("-.") or "data"


@contextlib.contextmanager
def reporting_damage(what: object, expected: str) -> Iterator[None]:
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


def wrong_size(what: object, shape: tuple[int, ...], size: int, has: str) -> DataError:
    """The error for an array's file that `has` "more" or "fewer" bytes than its header says."""
    return DataError(
        f"{what} is truncated or damaged: its header gives the shape {shape}, which takes "
        f"{size:,} bytes, but the file has {has}. {COPY_AGAIN}"
    )


def is_gzipped(path: Path) -> bool:
    """Browsers unpack downloads and keep the name, so the suffix is no guide."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> BinaryIO:
    """Opens a file, which is unpacked as it is read if it is gzipped."""
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")


def check_archive(path: Path, expected: str = _EXPECTED) -> None:
    """Refuses, from its directory alone, an archive that cannot be unpacked within the limits."""
    with reporting_damage(path, expected), zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    size = path.stat().st_size
    if len(entries) > limits.MAX_FILES:
        raise DataError(f"{path} is past the limit of {limits.MAX_FILES:,} files. {_UNPACK_IT}")
    # This also catches entries that share their bytes.
    if sum(entry.compress_size for entry in entries) > size:
        raise DataError(
            f"{path} is truncated or damaged: it lists more bytes than it has. {COPY_AGAIN}"
        )
    # zipfile never yields more of an entry than its stated size.
    unpacked_size = sum(entry.file_size for entry in entries)
    limits.check_ratio(unpacked_size, size, path)
    limits.require_disk(unpacked_size, path)
    for entry in entries:
        fault = _fault(entry)
        if fault:
            raise DataError(f"{path} holds {quote(entry.filename)}, which {fault}. {_UNPACK_IT}")


@contextlib.contextmanager
def unpack_archive(path: Path) -> Iterator[Path]:
    """Yields a folder that holds the content of an archive, and removes it afterwards."""
    check_archive(path)
    with tempfile.TemporaryDirectory() as folder:
        with reporting_damage(path, _EXPECTED), zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                name = _name(entry)
                target = Path(folder, *PureWindowsPath(name).parts)
                if name.endswith(("/", "\\")):
                    target.mkdir(parents=True, exist_ok=True)
                    continue
                if target.exists():
                    raise DataError(f"{path} holds {quote(name)} twice. Pack it again.")
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as source, target.open("xb") as copy:
                    shutil.copyfileobj(source, copy)
        yield Path(folder)


def _fault(entry: zipfile.ZipInfo) -> str | None:
    name = PureWindowsPath(entry.filename)  # It knows both kinds of slash, and drives.
    if ".." in name.parts or (name.anchor and entry.filename != "/"):
        return "leads out of the archive"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "is a link"
    if entry.flag_bits & _ENCRYPTED:
        return "needs a password"
    # zipfile unpacks the other methods without a bound on memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed by another method than Deflate"
    # The two ratios would multiply. A real file shrinks little the second time.
    if name.suffix.lower() in _COMPRESSED and entry.file_size > 4096 + 10 * entry.compress_size:
        return "is compressed twice over"
    return None


def _name(entry: zipfile.ZipInfo) -> str:
    """An entry's name. macOS and Linux write UTF-8 without saying so."""
    if not entry.flag_bits & _UTF8_NAME:
        with contextlib.suppress(UnicodeError):
            return entry.filename.encode("cp437").decode("utf-8")
    return entry.filename
