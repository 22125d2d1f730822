"""Writing a page, a figure or a table: whole or not at all, and never over a result, a job or a model."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

import h5py

from covey.errors import CoveyError, InputError
from covey.job.own_files import refuse_own, refuse_read_only


def require_writable(path: Path, sources: Iterable[Path | str] = ()) -> None:
    """`sources` are the job's files and any other inputs, as `refuse_own` takes them."""
    try:
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Name a file.")
        if path.is_file() and h5py.is_hdf5(path):
            raise InputError(
                f"{path}: is an HDF5 file, such as a result, and was left alone. Name another output."
            )
        if path.is_file() and path.suffix in (".py", ".toml"):
            raise InputError(f"{path}: may be a model or a job, and was left alone. Name another output.")
        refuse_own(path, sources)
        refuse_read_only(path)
        folder = path.resolve().parent
        if not _is_stream(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{path}: cannot be written: its folder does not exist, or is read-only.")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a pipe, which must not be replaced."""
    return path.exists() and not path.is_file()


def write_whole(path: Path, content: bytes, sources: Iterable[Path | str] = ()) -> None:
    require_writable(path, sources)
    target = path.resolve()
    draft = target.with_name(f".covey-{secrets.token_hex(6)}.part")
    try:
        if _is_stream(path):
            path.write_bytes(content)
            return
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CoveyError(f"{path}: cannot be written: {error.strerror}.") from None
