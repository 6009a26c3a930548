"""Unwelcome calls on a test's own server. It is run inside the test's namespace, and prints what came of them."""

import http.client
import json
import ssl
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from unfed.deploy.kit import Kit


def knock(ours, *kits):
    """For each kit, whether the server talks to a caller who trusts it and shows that kit's certificate."""
    server, found = Kit.load(Path(ours)), []
    for kit in (Kit.load(Path(path)) for path in kits):
        context = ssl.create_default_context(cadata=server.authority)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        with TemporaryDirectory() as folder:
            Path(folder, "pair").write_text(kit.key + kit.certificate)
            context.load_cert_chain(Path(folder, "pair"))
        connection = http.client.HTTPSConnection(
            "localhost", server.address.port, timeout=60, context=context
        )
        try:
            connection.request("GET", "/")
            found.append(bool(connection.getresponse().status))
        except ssl.SSLError, ConnectionError:
            found.append(False)
    return found


if __name__ == "__main__":
    print(json.dumps(knock(*sys.argv[1:])))
