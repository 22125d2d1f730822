"""One writer for a result file, among all the nodes that can see it.

Three things stand in a second writer's way, each for when the one before fails:

1. An fcntl lock on FILE.lock. Unlike flock, it holds between nodes on GPFS as well as on NFS and Lustre.
2. FILE.owner, which names the writer and is touched every second. It needs no locks, which are local to
   a node on BeeGFS. A newcomer takes over only if the touching has stopped.
3. The token in that file, which a writer checks before each commit and rename. One that was frozen and
   has been taken over from stops there.
"""

import errno
import fcntl
import glob
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from covey.errors import InputError, StoreError
from covey.store import disk

LOCK_PATIENCE = 2.0  # seconds; the ranks of a job that was just killed take a moment to die
HEARTBEAT = 1.0  # seconds between touches
MISSED_BEATS = 5  # after which an owner on another node is taken for dead
TOKEN_DIGITS = 12

_held: dict[Path, "Ownership"] = {}  # fcntl locks do not exclude a process from itself


def _beside(output: Path, suffix: str) -> Path:
    return output.with_name(f"{output.name}.{suffix}")


def _busy(output: Path, owner: bytes = b"") -> InputError:
    _, *who = owner.decode(errors="replace").split() or [""]
    where = f" (process {who[1]} on {who[0]})" if len(who) == 2 else ""
    return InputError(
        f"{output}: another run{where} is writing this file. Wait for it, or name another output."
    )


def _try_lock(descriptor: int, kind: int, byte: int) -> bool:
    """False where the file system has no locks. Raises BlockingIOError if another process has this one."""
    try:
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB, 1, byte)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise BlockingIOError from None
        return False
    return True


def can_lock(output: Path) -> bool:
    """Whether this process sees the lock file of an output that is owned, and could lock a part of it."""
    if output in _held:  # closing a second descriptor would give up the lock
        return _held[output].locked
    with suppress(OSError), _beside(output, "lock").open("rb") as file:
        return _try_lock(file.fileno(), fcntl.LOCK_SH, 1)
    return False


def _has_died(owner: bytes) -> bool:
    """Known only of a process on this machine."""
    match owner.decode(errors="replace").split():
        case [_, host, pid] if host == os.uname().nodename and pid.isdigit():
            with suppress(psutil.NoSuchProcess):
                return int(pid) == os.getpid() or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
            return True
    return False


class Ownership:
    """The right to write `output`. Get it from `owned`."""

    def __init__(self, output: Path) -> None:
        self._output, self._owner_file = output, _beside(output, "owner")
        token = secrets.token_hex(TOKEN_DIGITS // 2)
        self._name = f"{token} {os.uname().nodename} {os.getpid()}\n".encode()
        self._displaced = b""  # an owner that was silent, but may be alive
        self.partial = _beside(output, f"{token}.partial")  # where to build the file's next version
        self.locked = self._lost = False

    def holds(self) -> bool:
        """Once this is false it stays so, even if the file is handed back."""
        self._lost = self._lost or self._read()[0] != self._name
        return not self._lost

    def check(self) -> None:
        """Call before each commit, and between making `partial` and renaming it.

        A newcomer removes every partial file after writing its token, so a rename that follows a check
        either comes before the newcomer reads the result, or fails.
        """
        if not self.holds():
            raise StoreError(
                f"{self._output}: another run has taken over this file, so this one stops. "
                "Was the job submitted twice? The file is whole."
            ) from None
        self._displaced = b""

    @contextmanager
    def checked(self) -> Iterator[None]:
        """For work that may fail in any way if the file is taken over meanwhile."""
        self.check()
        try:
            yield
        except Exception:
            self.check()
            raise

    def _read(self) -> tuple[bytes, int]:
        """The owner, and when it last touched the file. NFS asks its server only when a file is opened."""
        try:
            with self._owner_file.open("rb") as file:
                return file.read(1024), os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:
            return b"", 0

    def _write(self, name: bytes, flags: int = 0) -> None:
        """In place, since other nodes may go on seeing a file that a rename has replaced."""
        with open(os.open(self._owner_file, os.O_WRONLY | os.O_CREAT | flags, 0o666), "wb") as file:
            file.write(name)
            file.truncate()
            disk.sync(file.fileno())

    def _lock(self, stack: ExitStack) -> None:
        path, deadline = _beside(self._output, "lock"), time.monotonic() + LOCK_PATIENCE
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            with suppress(BlockingIOError, FileNotFoundError):
                self.locked = _try_lock(descriptor, fcntl.LOCK_EX, 0)
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # else it has just been removed
                    stack.callback(os.close, descriptor)
                    return
            os.close(descriptor)
            if time.monotonic() > deadline:
                raise _busy(self._output, self._read()[0])
            time.sleep(0.1)

    def _claim(self) -> None:
        with suppress(FileExistsError):
            return self._write(self._name, os.O_EXCL)
        seen, deadline = self._read(), time.monotonic() + MISSED_BEATS * HEARTBEAT
        while not (dead := _has_died(seen[0])) and time.monotonic() < deadline:
            time.sleep(HEARTBEAT / 5)
            if (now := self._read()) == (b"", 0):  # it has just finished
                return self._claim()
            if now != seen:
                raise _busy(self._output, now[0])
        self._displaced = b"" if dead else seen[0]
        self._write(self._name)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT):
            with suppress(OSError):
                os.utime(self._owner_file)

    def _release(self) -> None:
        """A run that wrote nothing, as when its job is refused, hands the file back."""
        with suppress(OSError):
            if self._read()[0] != self._name:
                return
            if self._displaced:
                return self._write(self._displaced)
            self._owner_file.unlink()
            _beside(self._output, "lock").unlink()

    def acquire(self, stack: ExitStack) -> None:
        self._lock(stack)
        stack.callback(self._release)
        self._claim()
        pattern = f"{glob.escape(self._output.name)}.{'[0-9a-f]' * TOKEN_DIGITS}.partial"
        for partial in self._output.parent.glob(pattern):
            partial.unlink(missing_ok=True)
        ended = threading.Event()
        stack.callback(ended.set)
        threading.Thread(target=self._beat, args=[ended], name="covey-owner", daemon=True).start()


@contextmanager
def owned(output: Path) -> Iterator[Ownership]:
    """Raises InputError if another run is writing the output. A run that is killed holds up no other."""
    ownership = Ownership(output)
    if _held.setdefault(output, ownership) is not ownership:
        raise _busy(output)
    with ExitStack() as stack:
        stack.callback(_held.pop, output)
        try:
            ownership.acquire(stack)
        except OSError as error:
            raise InputError(f"{output}: cannot be written: {error.strerror}.") from None
        yield ownership
