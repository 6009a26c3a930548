"""An engine for tests: each site lives in a process of its own, and only bytes pass.

Whatever works through it needs nothing from a site but its replies.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from unfed.config.permissions import Permission
from unfed.errors import InputError, RefusedError, UnfedError
from unfed.protocol import wire
from unfed.protocol.tasks import Task
from unfed.site.guard import Guard
from unfed.site.serving import serve
from unfed.site.site import SiteSetup


class ProcessEngine:
    def __init__(self, setups: Sequence[SiteSetup]) -> None:
        if not all(isinstance(setup.source, Path | None) for setup in setups):
            raise InputError("A site in a process of its own reads its data from a file, not from memory.")
        self._setups = {setup.name: setup for setup in setups}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.faults: dict[str, str] = {}

    def run[R](self, tasks: Mapping[str, Task[R]]) -> Iterator[tuple[str, R]]:
        processes = {name: self._process(name) for name in sorted(tasks)}
        for name, process in processes.items():
            _send(process.stdin, self.carry(name, wire.encode(tasks[name])))
        # Every reply is read before any is judged, so that an error leaves none in its pipe.
        replies = {name: self.carry(name, _receive(process.stdout)) for name, process in processes.items()}
        for name, content in replies.items():
            if not content:
                raise RefusedError(f"The process of site {name} has ended.")
            if isinstance(reply := wire.decode(content), UnfedError):
                raise reply
            yield name, reply

    def carry(self, site: str, content: bytes) -> bytes:
        """Every message to or from a site passes here, for a subclass to inspect."""
        return content

    def wait_for(self, sites, seconds):
        return True

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.communicate()

    def _process(self, name: str) -> subprocess.Popen[bytes]:
        if name not in self._processes:
            start = json.dumps({"setup": vars(self._setups[name]), "path": sys.path}, default=_plain)
            command = [sys.executable, __file__, start]
            self._processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._processes[name]


def _plain(value):
    return sorted(value) if isinstance(value, frozenset) else str(value)


def _send(pipe: IO[bytes] | None, content: bytes) -> None:
    assert pipe is not None
    pipe.write(len(content).to_bytes(8) + content)
    pipe.flush()


def _receive(pipe: IO[bytes] | None) -> bytes:
    assert pipe is not None
    return pipe.read(int.from_bytes(pipe.read(8)))


def _run_site(start: str) -> None:
    given = json.loads(start)
    sys.path[:] = given["path"]
    named = {name: given["setup"][name] for name in ("source", "folder", "id_list")}
    paths = {name: Path(v) if isinstance(v, str) else tuple(v) for name, v in named.items() if v is not None}
    site = Guard(
        SiteSetup(**given["setup"] | paths | {"allows": frozenset(map(Permission, given["setup"]["allows"]))})
    )
    replies, sys.stdout = sys.stdout.buffer, sys.stderr  # a user's module may print
    while content := _receive(sys.stdin.buffer):
        try:
            [reply] = serve([(site, wire.decode(content))])
        except (InputError, RefusedError) as error:
            reply = error
        _send(replies, wire.encode(reply))


if __name__ == "__main__":
    _run_site(sys.argv[1])
