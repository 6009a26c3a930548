"""Running the server."""

import shutil
from collections.abc import Callable

from unfed.deploy.home import Home
from unfed.deploy.kit import Kit
from unfed.deploy.process import Child, holding, running_nvflare
from unfed.deploy.provision import lay_out_server
from unfed.errors import RefusedError


def serve(home: Home, ready: Callable[[], None]) -> None:
    """Run the server until this process is interrupted."""
    port, kit = home.roll().address.port, Kit.load(home.server_kit)
    kit.require_unexpired()
    with holding(home.lock, "The server") as lock:
        shutil.rmtree(home.spool, ignore_errors=True)
        home.socket.unlink(missing_ok=True)
        lay_out_server(home)
        with running_nvflare(home.server, lock) as server:
            while server.is_running():
                if server.event(1.0) == "up":
                    if not _listens(server, port):
                        break
                    ready()
                kit.require_unexpired()
    raise RefusedError(f"The server has stopped. Is port {port} taken? See {home.server / 'log.txt'}.")


def _listens(server: Child, port: int) -> bool:
    """NVFlare binds its port on another thread, and goes on without it if that fails."""
    for _ in range(100):
        if server.listens_on(port):
            return True
        server.event(0.1)
    return False
