"""Unwelcome calls on a test's own server. It is run inside the test's namespace, and prints what came of them."""

import http.client
import json
import ssl
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import eventually

from unfed.deploy.kit import Kit
from unfed.deploy.process import holding
from unfed.deploy.protocol import LEASE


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
        except (ssl.SSLError, ConnectionError):
            found.append(False)
    return found


def submit(project, folder):
    """Two jobs that the server finds harmless for itself. One brings site a code, one names a class there."""
    from nvflare.fuel.flare_api.flare_api import new_secure_session

    from unfed.deploy.provision import ADMIN, CONTROLLER, EXECUTOR

    session, found = new_secure_session(ADMIN, f"{project}/deployment/admin", timeout=60), {}
    relay = {"id": "relay", "path": CONTROLLER, "args": {"spool": "visit", "tickets": {"a": "x"}}}
    for name in ("code", "class"):
        job, planted = Path(folder, f"job-{name}"), {"path": "planted.Thing"}
        executors = [{"tasks": ["x"], "executor": planted if name == "code" else {"path": EXECUTOR}}]
        components = [{"id": "x", "path": "logging.FileHandler", "args": {"filename": f"{folder}/ran"}}]
        if name == "class":
            executors[0]["executor"]["args"] = {"ticket": "x"}
        files = {
            "meta.json": {"name": name, "min_clients": 1, "deploy_map": {"one": ["server"], "two": ["a"]}},
            "one/config/config_fed_server.json": {"format_version": 2, "workflows": [relay]},
            "two/config/config_fed_client.json": {"format_version": 2, "executors": executors}
            | ({"components": components} if name == "class" else {}),
        }
        texts = {path: json.dumps(content) for path, content in files.items()}
        if name == "code":
            texts["two/custom/planted.py"] = f"open({f'{folder}/ran'!r}, 'w')"
        for path, text in texts.items():
            (job / path).parent.mkdir(parents=True, exist_ok=True)
            (job / path).write_text(text)
        found[name] = session.submit_job(str(job))

    def refusals():
        logs = [Path(folder, "a", "flare", "start.log"), *Path(folder, "a", "flare").glob("*/*.txt")]
        return [line for log in logs for line in log.read_text().splitlines() if "FileHandler" in line]

    eventually(lambda: session.get_job_meta(found["code"])["status"].startswith("FINISHED"), "the first job")
    outcomes = {"code": session.get_job_meta(found["code"])["job_deploy_detail"]}
    outcomes["class"] = eventually(refusals, "the second job")
    session.close()
    return outcomes


def submit_under_lease(project, folder):
    """The server deletes jobs while no command holds a lease."""
    (spool := Path(project, "deployment", "spool", "visit")).mkdir(parents=True)
    with holding(spool / LEASE, "A visit"):
        return submit(project, folder)


if __name__ == "__main__":
    stdout, sys.stdout = sys.stdout, sys.stderr
    print(json.dumps({"knock": knock, "submit": submit_under_lease}[sys.argv[1]](*sys.argv[2:])), file=stdout)
