"""Runs a command in forked children that die at each of its writes in turn, and then runs it again.

It is a program of its own because a process can only fork safely before its libraries start threads.
"""

import errno
import json
import os
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

import torch  # noqa: F401  imported once, before the forks

import unfed.api.opening
import unfed.erasure.redefine
import unfed.erasure.refresh
import unfed.erasure.transaction
import unfed.training.loop
from unfed import Project, UnfedError

COMMANDS = {
    "train": lambda project: project.train(settings={"training.rounds": 4}),
    "forget-site": lambda project: project.forget(sites="b"),
    "forget-people": lambda project: project.forget(ids=project.folder.parent / "ids.txt"),
    "forget-pending": lambda project: project.forget(pending=True),
    "refresh": lambda project: project.refresh(),
    "redefine": lambda project: project.redefine(merge={"both": ["c0", "c1"]}),
}


def sabotage(point, how):
    """Fail at the given call among all that sync, rename or delete a file, or end a transaction."""
    calls = iter(range(10**6))

    def tick():
        if next(calls) == point:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise (
                OSError(errno.ENOSPC, "No space left on device") if how == "full-disk" else KeyboardInterrupt
            )

    def guarded(function):
        return lambda *args, **options: (tick(), function(*args, **options))[1]

    class Connection(sqlite3.Connection):
        def execute(self, statement, *args):
            if statement != "COMMIT":
                return super().execute(statement, *args)
            return [tick(), super().execute(statement), tick()][1]

    os.fsync, os.replace, os.unlink = map(guarded, (os.fsync, os.replace, os.unlink))
    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **options: connect(*args, factory=Connection, **options)


def in_child(work):
    """Whether `work` ran to its end."""
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        except UnfedError, OSError, KeyboardInterrupt:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def main(folder, command, how):
    unfed.training.loop._SAVE_SECONDS = 0
    for point in range(10**6):
        copy = shutil.copytree(folder, folder.with_name(f"{how}-{point}"))
        if in_child(lambda: (sabotage(point, how), COMMANDS[command](Project(copy)))):  # noqa: B023
            return point
        in_child(lambda: COMMANDS[command](Project(copy)))  # noqa: B023  it is refused if the first run had committed
    raise AssertionError


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), *sys.argv[2:])))
