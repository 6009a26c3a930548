"""What runs inside NVFlare's server: it knows which sites are there, and carries the commands' tasks to them."""

import json
import shutil
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent

from unfed.deploy import sockets
from unfed.deploy.channel import QUIET_SECONDS, Channel, Fields, start_cells_closed
from unfed.deploy.home import Home
from unfed.deploy.link import FaultError, Link
from unfed.deploy.reports import Report
from unfed.errors import InputError

_TICK_SECONDS = 0.5
# A task outlasts a hiccup of the line that is shorter than this.
_GONE_SECONDS = 10.0
# How long after the server's start a site that was running all along may take to find it.
_FINDING_SECONDS = 20.0
_MOST_SITES = 10_000


class Relay(FLComponent):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        start_cells_closed()
        self._links: dict[str, Link] = {}
        self._commands: set[str] = set()
        self._changed = threading.Condition()
        self._started = time.monotonic()

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        if event_type != EventType.SYSTEM_BOOTSTRAP:
            return
        parent, engine = sockets.Parent(), fl_ctx.get_engine()
        self._home = Home(Path(engine.get_workspace().get_root_dir()).resolve().parents[1])
        self._invited = {*self._home.roll().sites}
        self._channel = Channel(engine.get_cell(), self._receive, self._drop, self._is_invited)
        threading.Thread(target=self._count_silence, daemon=True).start()
        threading.Thread(target=self._accept, args=[sockets.listen(self._home.socket)], daemon=True).start()
        parent.tell("up")

    # The sites

    def _is_invited(self, site: str) -> bool:
        return site in self._invited

    def _read_roll(self) -> None:
        with suppress(InputError):  # a command says what is wrong with it
            self._invited = {*self._home.roll().sites}
        for site in self._links.keys() - self._invited:
            self._drop(site)

    def _receive(self, site: str, topic: str, fields: Fields, content: bytes) -> None:
        if topic == "beat":
            self._hear_beat(site, fields)
        elif (link := self._links.get(site)) is not None:
            link.silence = 0.0
            link.answered(fields, content)

    def _hear_beat(self, site: str, fields: Fields) -> None:
        with self._changed:
            link = self._links.get(site)
            if link is None or link.ticket != fields["ticket"]:  # what the old connection carried is lost
                self._drop(site)
                self.logger.info(f"Site {site} is connected")
                link = self._links[site] = Link(fields["ticket"], partial(self._channel.send, site))
            link.silence, link.report = 0.0, Report.model_validate(fields["report"])
            over = [command for command in fields["commands"] if command not in self._commands]
            self._changed.notify_all()
        self._channel.send(site, "beat", {"ticket": link.ticket, "over": over})

    def _drop(self, site: str) -> None:
        with self._changed:
            if (link := self._links.pop(site, None)) is not None:
                self.logger.info(f"Site {site} is gone")
                link.close()

    def _count_silence(self) -> None:
        """In ticks and not by the clock, so that a server that was frozen does not blame the sites."""
        while True:
            time.sleep(_TICK_SECONDS)
            self._read_roll()
            with self._changed:
                for site, link in [*self._links.items()]:
                    link.silence += _TICK_SECONDS
                    if link.silence > _GONE_SECONDS:
                        self._drop(site)

    def _connected(self) -> dict[str, Link]:
        return {site: link for site, link in self._links.copy().items() if link.silence < QUIET_SECONDS}

    # The commands

    def _accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        """One connection is one command. Its orders are carried out side by side."""
        actions: dict[str, Callable[..., Fields]] = {
            "carry": self._carry,
            "wait": self._wait,
            "status": self._status,
        }
        pool, sending = ThreadPoolExecutor(_MOST_SITES), threading.Lock()

        def obey(order: Fields) -> None:
            action = actions[order.pop("do")]
            name = order.pop("name")
            outcome = action(command, name, **order) | {"name": name}
            with sending, suppress(OSError):
                sockets.send(connection, json.dumps(outcome).encode())

        with connection, suppress(OSError):
            self._commands.add(command := Path(sockets.receive(connection).decode()).name)
            self._read_roll()
            try:
                while True:
                    pool.submit(obey, json.loads(sockets.receive(connection)))
            finally:
                self._end(command)
                pool.shutdown()
                shutil.rmtree(self._home.spool / command, ignore_errors=True)

    def _end(self, command: str) -> None:
        with self._changed:
            self._commands.discard(command)
            self._changed.notify_all()
        for site, link in self._links.copy().items():
            self._channel.send(site, "beat", {"ticket": link.ticket, "over": [command]})

    def _carry(self, command: str, name: str, site: str, task: str, limit: int, timeout: float) -> Fields:
        """Leaves the reply in the command's spool folder, under the order's name."""
        spool = self._home.spool / command
        if site not in self._links and (left := self._started + _FINDING_SECONDS - time.monotonic()) > 0:
            self._wait(command, name, [site], left)
        if (link := self._links.get(site)) is None:
            return {"fault": "It is not connected. `unfed deploy status` shows who is."}
        if link.overdue:
            return {"fault": "It is still busy with a task that took too long."}
        try:
            return {"worker": link.carry(command, spool / task, spool / name, limit, timeout)}
        except FaultError as fault:
            return {"fault": str(fault)}
        except OSError as error:
            return {"fault": f"The server could not use its spool: {error.strerror}."}

    def _wait(self, command: str, name: str, sites: list[str], seconds: float) -> Fields:
        def ready() -> bool:
            return {*sites} <= {site for site, link in self._connected().items() if not link.overdue}

        with self._changed:
            self._changed.wait_for(lambda: ready() or command not in self._commands, seconds)
            return {"ready": ready()}

    def _status(self, command: str, name: str) -> Fields:
        return {"reports": {site: link.report.model_dump() for site, link in self._connected().items()}}
