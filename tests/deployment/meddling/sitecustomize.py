"""With this on its path, a test's server and site a make NVFlare's own requests of each other.

Each does so once its workspace has a file `ask`.
"""

import json
import sys
import threading
import time
from pathlib import Path


def meddle(peer):
    while not Path("ask").exists():
        time.sleep(0.2)
    from nvflare.fuel.f3.cellnet.core_cell import CoreCell
    from nvflare.fuel.f3.message import Message

    [cell] = CoreCell.ALL_CELLS.values()

    def outcome(channel, topic):
        return cell.send_request(channel, topic, peer, Message(), timeout=2).get_header("cn__return_code")

    Path("ask").unlink()
    outcomes = {"admin": outcome("admin", "admin"), "network": outcome("_net_manager", "peers")}
    Path("draft").write_text(json.dumps(outcomes))
    Path("draft").rename("outcomes")


for program, peer in (("server.server_train", "a"), ("client.client_train", "server")):
    if f"nvflare.private.fed.app.{program}" in sys.orig_argv:
        threading.Thread(target=meddle, args=[peer], daemon=True).start()
