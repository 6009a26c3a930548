"""Running NVFlare and the site's workers, and knowing whether one runs."""

import fcntl
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil

from unfed.deploy import sockets
from unfed.errors import RefusedError

logger = logging.getLogger(__name__)

_REMOTE_COMMANDS = ("cat", "grep", "head", "ls", "pwd", "tail")


@contextmanager
def holding(lock: Path, what: str) -> Iterator[int]:
    """Lock a file and yield its descriptor. The lock lasts until the last process that has it ends."""
    with lock.open("wb") as file:
        for _ in range(20):  # `is_held` takes it for an instant
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.1)
        else:
            raise RefusedError(f"{what} is already running. Stop it first.")
        yield file.fileno()


def is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


class Child:
    """A process that tells of events through `sockets.Parent`."""

    def __init__(self, process: psutil.Popen, line: socket.socket) -> None:
        self._process, self._line = process, line

    def is_running(self) -> bool:
        return self._process.poll() is None

    def has_event(self, seconds: float) -> bool:
        return bool(select.select([self._line], [], [], seconds)[0])

    def event(self, seconds: float) -> str | None:
        try:
            return sockets.receive(self._line).decode() if self.has_event(seconds) else None
        except ConnectionError:  # it is ending
            time.sleep(0.1)
            return None

    def listens_on(self, port: int) -> bool:
        try:
            listening = [one for one in self._process.net_connections() if one.status == "LISTEN"]
        except psutil.Error:
            return False
        return any(one.laddr.port == port for one in listening)


@contextmanager
def running(
    command: Sequence[str],
    log: Path,
    descriptors: Sequence[int],
    imports: Sequence[Path] = (),
    variables: Mapping[str, str] = {},
) -> Iterator[Child]:
    """Start a process in the folder of its log, and kill it and its own children afterwards."""
    paths: list[Path | str] = [
        Path(__file__).parents[2],
        *imports,
        *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)),
    ]
    environment = {name: value for name, value in os.environ.items() if name != "NVFL_WORKSPACE"} | {
        "PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths),
        **variables,
    }
    ours, theirs = socket.socketpair()
    log.touch(0o600)
    with log.open("wb") as errors, theirs:
        child = psutil.Popen(
            command,
            cwd=log.parent,
            env=environment,
            stdin=theirs,
            stdout=subprocess.DEVNULL,  # NVFlare's is in its log.txt too, which it keeps from growing
            stderr=errors,
            pass_fds=descriptors,
            start_new_session=True,
            umask=0o077,
        )
    logger.info("Started process %d in %s", child.pid, log.parent)
    try:
        yield Child(child, ours)
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [child, *child.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        child.wait()
        ours.close()
        logger.info("Process %d has ended", child.pid)


def running_nvflare(workspace: Path, lock: int) -> AbstractContextManager[Child]:
    """The server or the client that `workspace` is set up for."""
    (workspace / "tmp").mkdir(exist_ok=True)
    variables = {"PATH": _search_path(workspace / "blocked"), "TMPDIR": str(workspace / "tmp")}
    # A login message can carry files, which would otherwise stay in /tmp.
    variables["NVFLARE_DATUM_DIR"] = variables["TMPDIR"]
    # Or glibc gives each thread a heap that keeps the chunks that passed through it, and threads come with sites.
    variables["MALLOC_ARENA_MAX"] = "1"
    command = ["bash", str(workspace / "startup" / "sub_start.sh"), "--once"]
    return running(command, workspace / "start.log", [lock], variables=variables)


def _search_path(blocked: Path) -> str:
    """A PATH on which python3 is this Python, and the commands of NVFlare's remote shell are disabled.

    A site holds a shell command against its policy only if the message asks it to, and leaves the check
    of the path to the sender. So an altered sender could read the site's data.
    """
    blocked.mkdir(exist_ok=True)
    for name in _REMOTE_COMMANDS:
        (blocked / name).write_bytes(b"#!/bin/sh\necho 'unfed allows no shell commands.'\nexit 1\n")
        (blocked / name).chmod(0o700)
        if not os.access(blocked / name, os.X_OK):
            raise RefusedError(f"{blocked.parents[1]} is on a file system that is mounted noexec. Move it.")
    return os.pathsep.join(
        [str(blocked), str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    )


def exit_on_terminate() -> None:
    """Make a service manager's stop run the same clean-up as Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
