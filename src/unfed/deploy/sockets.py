"""Unix sockets between the processes of one machine. Only the owner of a socket's file can connect."""

import os
import select
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LENGTH = struct.Struct("!Q")


def listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _short(path) as address:
        listener.bind(address)
    path.chmod(0o600)
    listener.listen()
    return listener


def connect(path: Path) -> socket.socket:
    with _short(path) as address, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        return connection.dup()


def send(connection: socket.socket, content: bytes | bytearray) -> None:
    connection.sendall(_LENGTH.pack(len(content)), socket.MSG_NOSIGNAL)
    connection.sendall(content, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> bytearray:
    """The content of one `send`. Raises `ConnectionError` once the other end has closed."""
    return _read(connection, *_LENGTH.unpack(_read(connection, _LENGTH.size)))


def exit_when_closed(connection: socket.socket, status: int = 0) -> None:
    """End this process as soon as the other end closes or dies, whatever its threads are doing."""

    def watch() -> None:
        poller = select.poll()
        poller.register(connection, select.POLLRDHUP)
        poller.poll()
        os._exit(status)

    threading.Thread(target=watch, daemon=True).start()


class Parent:
    """The `unfed deploy` command that started this process, which gave it a socket as standard input."""

    def __init__(self, exit_status: int = 0) -> None:
        """This process ends with it."""
        self._socket, self._lock = socket.socket(fileno=os.dup(0)), threading.Lock()
        exit_when_closed(self._socket, exit_status)

    def tell(self, event: str) -> None:
        with self._lock, suppress(ConnectionError):
            send(self._socket, event.encode())


def _read(connection: socket.socket, size: int) -> bytearray:
    rest = memoryview(content := bytearray(size))
    while rest:
        if not (count := connection.recv_into(rest)):
            raise ConnectionError("The other end has closed.")
        rest = rest[count:]
    return content


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address holds 107 bytes, and the path of a folder may be longer."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
