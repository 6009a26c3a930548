"""A command's connection to the server on its own machine."""

import json
import secrets
import shutil
from collections.abc import Collection, Sequence
from typing import Any

from unfed.deploy import sockets
from unfed.deploy.home import Home
from unfed.deploy.kit import Kit
from unfed.deploy.reports import Report
from unfed.errors import RefusedError

type Order = dict[str, Any]

# What the server may take beyond an order's own limit.
_SLACK_SECONDS = 60.0
_STATUS_SECONDS = 10.0


class Control:
    """When it closes or its process dies, the sites stop their work and drop their rows from memory."""

    def __init__(self, home: Home) -> None:
        self._home, command = home, secrets.token_hex(8)
        self.spool = home.spool / command
        """Tasks and replies wait here, so that no process holds them all."""
        try:
            self._socket = sockets.connect(home.socket)
            sockets.send(self._socket, command.encode())
        except ConnectionError, FileNotFoundError:
            raise self._without_server("is not running") from None

    def carry(self, errands: Sequence[Order], timeout: float) -> list[Order]:
        """Each outcome has a `fault`, or else the `name` of the reply in the spool."""
        orders = [errand | {"do": "carry", "timeout": timeout} for errand in errands]
        return self._ask(orders, timeout + _SLACK_SECONDS)

    def wait_for(self, sites: Collection[str], seconds: float) -> bool:
        order = {"do": "wait", "sites": [*sites], "seconds": seconds}
        return bool(self._ask([order], seconds + _SLACK_SECONDS)[0]["ready"])

    def connected(self) -> dict[str, Report]:
        reports = self._ask([{"do": "status"}], _STATUS_SECONDS)[0]["reports"]
        return {site: Report(**report) for site, report in reports.items()}

    def close(self) -> None:
        self._socket.close()
        shutil.rmtree(self.spool, ignore_errors=True)

    def _ask(self, orders: Sequence[Order], seconds: float) -> list[Order]:
        names, outcomes = [secrets.token_hex(8) for _ in orders], dict[str, Order]()
        self._socket.settimeout(seconds)
        try:
            for name, order in zip(names, orders, strict=True):
                sockets.send(self._socket, json.dumps(order | {"name": name}).encode())
            while len(outcomes) < len(names):
                # Any other is for an order that Ctrl-C interrupted.
                if (outcome := json.loads(sockets.receive(self._socket)))["name"] in names:
                    outcomes[outcome["name"]] = outcome
        except TimeoutError:
            raise RefusedError("The server does not answer. Restart it, and run the command again.") from None
        except ConnectionError:
            raise self._without_server("has stopped") from None
        return [outcomes[name] for name in names]

    def _without_server(self, state: str) -> RefusedError:
        Kit.load(self._home.server_kit).require_unexpired()
        return RefusedError(
            f"The server {state}. Start it with `unfed deploy server {self._home.project}`, "
            "and run the command again."
        )
