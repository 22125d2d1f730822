"""The few ways in which the store touches the disk."""

import errno
import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from covey.errors import InputError, StoreError

LOCK_PATIENCE = 2.0  # seconds; the ranks of a job that was just killed take a moment to die
_LOCKS: set[int] = set()


def _drop_locks() -> None:
    """A child that a model forks would otherwise keep the lock after Covey is killed."""
    while _LOCKS:
        os.close(_LOCKS.pop())


os.register_at_fork(after_in_child=_drop_locks)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "Free some space, then run the same command to continue." if full else ""
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise StoreError(
            f"{path}: cannot be written: {cause}. What was committed is safe. {advice}".strip()
        ) from None


def write(descriptor: int, offset: int, data: Any) -> None:
    view = memoryview(data).cast("B")
    while view:
        written = os.pwrite(descriptor, view, offset)
        view, offset = view[written:], offset + written


def sync(descriptor: int) -> None:
    os.fsync(descriptor)


def reserve(descriptor: int, size: int) -> None:
    """Claim the space now, so that a full disk cannot interrupt a commit."""
    os.ftruncate(descriptor, size)
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise


def replace(source: Path, target: Path) -> None:
    os.replace(source, target)
    folder = os.open(target.parent, os.O_RDONLY)
    with suppress(OSError):  # some network file systems cannot sync a folder
        os.fsync(folder)
    os.close(folder)


def _take(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # else its last holder has just removed it
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError as error:
        logging.getLogger("covey").warning(
            "%s cannot be locked (%s), so a second writer would not be refused.", path, error.strerror
        )
        return descriptor
    os.close(descriptor)
    return None


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """Lock a file beside the output, whose own inode changes as it grows. The lock dies with its process."""
    path, deadline = output.with_name(output.name + ".lock"), time.monotonic() + LOCK_PATIENCE
    try:
        while (descriptor := _take(path)) is None:
            if time.monotonic() > deadline:
                raise InputError(
                    f"{output}: another run is writing this file. Wait for it, or name another output."
                )
            time.sleep(0.1)
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}.") from None
    _LOCKS.add(descriptor)
    try:
        yield
    finally:
        _LOCKS.discard(descriptor)
        path.unlink(missing_ok=True)
        os.close(descriptor)
