"""What runs inside NVFlare's client at a site: it gives signs of life, and hands tasks to the site's worker."""

import hmac
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent

from unfed.deploy import sockets
from unfed.deploy.channel import (
    BEAT_SECONDS,
    CHUNK_BYTES,
    QUIET_SECONDS,
    SERVER,
    Channel,
    Fields,
    start_cells_closed,
)
from unfed.deploy.station import Station


class Worker:
    """The agent's end of the process that answers the tasks of one command."""

    def __init__(self, station: Station) -> None:
        self._socket, self._name = sockets.connect(station.socket), secrets.token_hex(8)
        self._turn, self._assembling = threading.Lock(), threading.Lock()
        self._task, self._reply = ("", bytearray()), ("", bytearray())

    def put(self, fields: Fields, chunk: bytes) -> tuple[Fields, bytes]:
        with self._assembling:
            if self._task[0] != fields["task"]:
                self._task = fields["task"], bytearray(fields["size"])
            self._task[1][fields["offset"] : fields["offset"] + len(chunk)] = chunk
        return {}, b""

    def run(self, fields: Fields, small_task: bytes) -> tuple[Fields, bytes]:
        with self._assembling:
            (name, large_task), self._task = self._task, ("", bytearray())
        if not small_task and name != fields["task"]:
            return {"ended": True}, b""
        with self._turn:
            sockets.send(self._socket, small_task or large_task)
            del large_task
            self._reply = fields["task"], (reply := sockets.receive(self._socket))
        return {"size": len(reply), "worker": self._name}, bytes(reply) if len(reply) <= CHUNK_BYTES else b""

    def get(self, fields: Fields, _: bytes) -> tuple[Fields, bytes]:
        name, reply = self._reply
        if name != fields["task"]:
            return {"ended": True}, b""
        return {}, bytes(reply[fields["offset"] : fields["offset"] + CHUNK_BYTES])

    def end(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # this wakes a `run` that is waiting
        with self._turn:
            self._socket.close()


_ACTIONS = {"put": Worker.put, "run": Worker.run, "get": Worker.get}


class Agent(FLComponent):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        start_cells_closed()
        self._workers: dict[str, Worker] = {}
        self._lock = threading.Lock()
        self._silence, self._connected = 0.0, False
        self._ticket = secrets.token_hex(16)
        """Names this connection. Only the server learns it, so nobody else can send a task."""

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        if event_type == EventType.SYSTEM_BOOTSTRAP:
            self._parent, self._station = sockets.Parent(), Station(Path.cwd().parent)
            # The sites' certificates come from the same authority, and TLS alone would take one for the server's.
            cell, host = fl_ctx.get_engine().get_cell(), self._station.kit.address.host
            self._channel = Channel(cell, self._receive, self._disconnected, lambda peer: peer == host)
        elif event_type == EventType.SYSTEM_START:  # it has logged in
            threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while True:
            about = {"report": self._station.report().model_dump(), "commands": [*self._workers]}
            self._channel.send(SERVER, "beat", about | {"ticket": self._ticket})
            time.sleep(BEAT_SECONDS)
            self._silence += BEAT_SECONDS
            if self._silence > QUIET_SECONDS:
                self._show(connected=False)

    def _disconnected(self, peer: str) -> None:
        self._ticket = secrets.token_hex(16)
        self._show(connected=False)

    def _show(self, *, connected: bool) -> None:
        with self._lock:
            if connected != self._connected:
                self._connected = connected
                self._parent.tell("connected" if connected else "cut off")

    def _receive(self, peer: str, topic: str, fields: Fields, content: bytes) -> None:
        if not hmac.compare_digest(str(fields["ticket"]).encode(), self._ticket.encode()):
            return
        self._silence = 0.0
        self._show(connected=True)
        if topic == "beat":
            for command in fields["over"]:
                self._end(command)
            return
        try:
            answer, reply = _ACTIONS[topic](self._worker(fields["command"]), fields, content)
        except OSError:
            answer, reply = {"ended": True}, b""
            self._end(fields["command"])
        self._channel.send(SERVER, "answer", answer | {"call": fields["call"]}, reply)

    def _worker(self, command: str) -> Worker:
        with self._lock:
            if command not in self._workers:
                self._workers[command] = Worker(self._station)
                self._parent.tell("working")
            return self._workers[command]

    def _end(self, command: str) -> None:
        with self._lock:
            worker = self._workers.pop(command, None)
            if worker is not None and not self._workers:
                self._parent.tell("idle")
        if worker is not None:
            worker.end()
