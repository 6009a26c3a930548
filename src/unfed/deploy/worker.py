"""The processes that answer a site's tasks, one for each command: `python -m unfed.deploy.worker FOLDER SOCKET`.

A worker reads the site's data, lists and options afresh, and whatever it held ends with it. The next one is
forked ahead of time from a process that has loaded PyTorch and no data, so a command does not wait for it.
"""

import gc
import os
import socket
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from unfed.deploy import sockets
from unfed.deploy.station import Station

_PARENT_GONE, _CANNOT_START = 3, 4


def main(station: Station, listener: socket.socket) -> None:
    gc.set_threshold(50_000)
    import_module("torch")  # and not Polars, whose threads would not survive a fork
    gc.freeze()
    while True:
        if not (worker := os.fork()):
            _work(station, listener)
        if os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) in (_PARENT_GONE, _CANNOT_START):
            return


def _work(station: Station, listener: socket.socket) -> NoReturn:
    status = _CANNOT_START
    try:
        sockets.Parent(exit_status=_PARENT_GONE)
        import_module("unfed.site.gate")
        gc.freeze()
        connection, status = listener.accept()[0], 0
        sockets.exit_when_closed(connection)
        gate = station.gate()
        with suppress(ConnectionError):
            while True:
                sockets.send(connection, gate.answer(bytes(sockets.receive(connection))))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


if __name__ == "__main__":
    main(Station(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
