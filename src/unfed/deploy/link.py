"""The server's end of one connection to one site. A task goes from a file to the site, and its reply to a file."""

import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path

from unfed.deploy.channel import CHUNK_BYTES, Fields
from unfed.deploy.reports import Report

type Answer = tuple[Fields, bytes]

_LOST = "Its connection was lost."
_WORKER_ENDED = (
    "Its process ended in the middle of the task. It ran out of memory, or its worker.log says why."
)
# All transfers share this many chunks in flight, so memory is the same for any number of sites.
_WINDOW = 64


class FaultError(Exception):
    """Why no reply came."""


class Link:
    _transfers: set[object] = set()  # noqa: RUF012  shared by all links

    def __init__(self, ticket: str, send: Callable[[str, Fields, bytes], bool]) -> None:
        self.ticket, self._send = ticket, send
        self.report = Report()
        self.silence = 0.0
        """The seconds since its last message, without those for which the server itself was frozen."""
        self._calls: dict[str, Future[Answer]] = {}
        self._lock, self._closed = threading.Lock(), False
        self._overdue: Future[Answer] | None = None

    @property
    def overdue(self) -> bool:
        """Whether the site still works on a task that has timed out."""
        return self._overdue is not None and not self._overdue.done()

    def carry(self, command: str, task: Path, reply: Path, limit: int, timeout: float) -> str:
        """Returns the name of the worker that answered. A reply of over `limit` bytes is never fetched."""
        deadline, about = time.monotonic() + timeout, {"command": command, "task": reply.name}
        try:
            fields, content = self._run(about, task, deadline)
            if not isinstance(size := fields.get("size"), int) or not 0 < size <= limit:
                raise FaultError("Its reply was missing or too large.")
            offsets = range(0, size, CHUNK_BYTES)
            requests = ((about | {"offset": offset}, b"") for offset in offsets)
            chunks = [content] if size <= CHUNK_BYTES else self._transfer("get", requests, deadline)
            with reply.open("wb") as file:
                for chunk, offset in zip(chunks, offsets, strict=True):
                    if not isinstance(chunk, bytes) or len(chunk) != min(CHUNK_BYTES, size - offset):
                        raise FaultError("Its reply was not of the size that it gave.")
                    file.write(chunk)
        except TimeoutError:
            raise FaultError(f"It took more than {timeout:g} s (deployment.timeout).") from None
        return str(fields.get("worker"))

    def answered(self, fields: Fields, content: bytes) -> None:
        with self._lock:
            call = self._calls.pop(fields["call"], None)
        if call is not None and fields.get("ended"):
            call.set_exception(FaultError(_WORKER_ENDED))
        elif call is not None:
            call.set_result((fields, content))

    def close(self) -> None:
        with self._lock:
            calls, self._calls, self._closed = self._calls, {}, True
        for call in calls.values():
            call.set_exception(FaultError(_LOST))

    def _run(self, about: Fields, task: Path, deadline: float) -> Answer:
        with task.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > CHUNK_BYTES:
                chunks = (
                    (about | {"offset": offset, "size": size}, file.read(CHUNK_BYTES))
                    for offset in range(0, size, CHUNK_BYTES)
                )
                deque(self._transfer("put", chunks, deadline), 0)
            call = self._call("run", about, file.read())
        try:
            return call.result(deadline - time.monotonic())
        except TimeoutError:
            self._overdue = call
            raise

    def _transfer(self, topic: str, requests: Iterable[Answer], deadline: float) -> Iterator[bytes]:
        """The bytes of each answer, in order. Several are in flight, or a distant site would be slow."""
        flying: deque[Future[Answer]] = deque()
        self._transfers.add(transfer := object())
        try:
            for request in requests:
                flying.append(self._call(topic, *request))
                while len(flying) > _WINDOW // len(self._transfers):
                    yield flying.popleft().result(deadline - time.monotonic())[1]
            while flying:
                yield flying.popleft().result(deadline - time.monotonic())[1]
        finally:
            self._transfers.remove(transfer)

    def _call(self, topic: str, fields: Fields, content: bytes) -> Future[Answer]:
        with self._lock:
            if self._closed:
                raise FaultError(_LOST)
            call = self._calls[name := secrets.token_hex(8)] = Future()
        if not self._send(topic, fields | {"ticket": self.ticket, "call": name}, content):
            raise FaultError(_LOST)
        return call
