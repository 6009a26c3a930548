"""Keeping a site connected, and telling its operator how it stands."""

import shutil
import ssl
import sys
import time
from collections.abc import Callable

from unfed.deploy import sockets
from unfed.deploy.console import Console
from unfed.deploy.kit import Kit
from unfed.deploy.process import Child, holding, running, running_nvflare
from unfed.deploy.provision import lay_out_site
from unfed.deploy.proxy import connect, route
from unfed.deploy.station import Station
from unfed.errors import RefusedError

_TICK_SECONDS = 1.0
# How long NVFlare has to log in, and to mend a connection by itself. After that it is started afresh,
# since TCP and NVFlare both wait ever longer between tries.
_LOGIN_SECONDS, _MENDING_SECONDS = 60.0, 7.0
# How long an erased site stays for the command to end, so that its confirmation arrives.
_GRACE_SECONDS = 60.0


def serve(station: Station, say: Callable[[str], None]) -> None:
    """Keep a site connected and answering tasks, until this process is interrupted or the site is erased.

    Args:
        station: The site's folder, once it is configured.
        say: Called with a sentence whenever the connection changes, or there is news for the operator.

    Raises:
        InputError: The folder has no kit.
        RefusedError: The site is already running, or its kit has expired or is not this server's.
    """
    kit, proxy, log = station.kit, station.policy.proxy, station.folder / "worker.log"
    kit.require_unexpired()
    with (
        holding(station.lock, f"Site {kit.name}") as lock,
        route(kit.address, proxy) as target,
        sockets.listen(station.socket) as listener,
    ):
        command = [sys.executable, "-m", "unfed.deploy.worker", str(station.folder), str(listener.fileno())]
        with running(command, log, [listener.fileno()], imports=[station.folder]) as workers:
            watch = _Watch(station, workers, say)
            while not watch.erased:
                watch.await_server()
                lay_out_site(station.workspace, kit, target)
                with running_nvflare(station.workspace, lock) as client:
                    watch.follow(client)
        shutil.rmtree(station.workspace)
        station.socket.unlink()
        say(f"Site {kit.name} was erased, and its state is deleted. Its data file is untouched.")


class _Watch:
    def __init__(self, station: Station, workers: Child, say: Callable[[str], None]) -> None:
        self._station, self._workers, self._say = station, workers, say
        self._kit, self._proxy = station.kit, station.policy.proxy
        self._obstacle: str | None = None
        self._console = Console(station, say)
        # The erasure's confirmation may have been lost on its way, so an erased site can be started again.
        self._erased_before = self._erased_at()
        self.erased = False

    def await_server(self) -> None:
        self._look_around()
        while not self._reaches_server():
            time.sleep(_TICK_SECONDS)
            self._look_around()
        self._say(f"Site {self._kit.name} is connecting to {self._kit.address}.")

    def follow(self, client: Child) -> None:
        """Until the site is erased, or NVFlare's client must be started again."""
        name, address = self._kit.name, self._kit.address
        deadline: float | None = time.monotonic() + _LOGIN_SECONDS
        logged_in = working = False
        while client.is_running():
            match client.event(_TICK_SECONDS):
                case "connected":
                    deadline, logged_in, self._obstacle = None, True, None
                    self._say(f"Site {name} is connected to {address}.")
                case "cut off":
                    deadline = time.monotonic() + _MENDING_SECONDS
                    self._say(f"Site {name} is cut off from {address}. It keeps trying.")
                case "working" | "idle" as event:
                    working = event == "working"
                case None if self._erased_at() > self._erased_before:
                    self.erased = not working or time.time() - self._erased_at() > _GRACE_SECONDS
            self._look_around()
            if self.erased:
                return
            if deadline is not None and time.monotonic() > deadline:
                if not self._reaches_server():
                    deadline = time.monotonic()
                elif not client.has_event(_TICK_SECONDS):  # a server that was only frozen answers now
                    break
        self.erased = self._station.erased.exists() and not (logged_in and self._erased_before)
        if not (logged_in or self.erased):
            self._say(
                f"The server at {address} does not take site {name} in. Ask the coordinator whether it was "
                f"removed, or runs another version of unfed. {self._station.workspace / 'log.txt'} may say more."
            )
            time.sleep(_MENDING_SECONDS)

    def _look_around(self) -> None:
        self._kit.require_unexpired()
        if not self._workers.is_running():
            raise RefusedError(f"The site can't start its work. See {self._station.folder / 'worker.log'}.")
        self._console.refresh()

    def _reaches_server(self) -> bool:
        if (obstacle := _obstacle(self._kit, self._proxy)) not in (None, self._obstacle):
            self._say(f"Waiting for the server at {self._kit.address} ({obstacle}).")
        self._obstacle = obstacle
        return obstacle is None

    def _erased_at(self) -> float:
        return self._station.erased.stat().st_mtime if self._station.erased.exists() else 0.0


def _obstacle(kit: Kit, proxy: str) -> str | None:
    """Why the server can't be reached, if it can't. NVFlare would try a wrong kit for ever without a word."""
    context = ssl.create_default_context(cadata=kit.authority)
    context.check_hostname = False  # NVFlare checks the name. This asks only whose certificate it is.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        with connect(kit.address, proxy) as plain, context.wrap_socket(plain):
            return None
    except ssl.SSLCertVerificationError as error:
        raise RefusedError(
            f"The server at {kit.address} is not the one that issued this kit "
            f"({error.verify_message}). The kit is another consortium's, or has been replaced. "
            "Ask the coordinator for a new one, and pass it with --kit."
        ) from None
    except ssl.SSLError:  # it wants the site's certificate too, and so it is there
        return None
    except OSError as error:
        return error.strerror or str(error)
