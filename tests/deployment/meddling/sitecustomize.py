"""With this on its path, a test's server makes NVFlare's own requests of site a once its workspace has a file `ask`."""

import json
import sys
import threading
import time
from pathlib import Path


def meddle():
    while not Path("ask").exists():
        time.sleep(0.2)
    from nvflare.fuel.f3.cellnet.core_cell import CoreCell
    from nvflare.fuel.f3.message import Message

    def outcome(channel, topic):
        reply = CoreCell.ALL_CELLS["server"].send_request(channel, topic, "a", Message(), timeout=2)
        return reply.get_header("cn__return_code")

    Path("ask").unlink()
    outcomes = {"admin": outcome("admin", "admin"), "network": outcome("_net_manager", "cells")}
    Path("draft").write_text(json.dumps(outcomes))
    Path("draft").rename("outcomes")


if "nvflare.private.fed.app.server.server_train" in sys.orig_argv:
    threading.Thread(target=meddle, daemon=True).start()
