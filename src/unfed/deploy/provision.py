"""Certificates and start-up files, both made by NVFlare's provisioner."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nvflare.lighter.constants import CtxKey
from nvflare.lighter.entity import Project
from nvflare.lighter.impl.cert import CertBuilder
from nvflare.lighter.impl.static_file import StaticFileBuilder
from nvflare.lighter.impl.workspace import WorkspaceBuilder
from nvflare.lighter.provisioner import Provisioner

from unfed.deploy import signing
from unfed.deploy.home import Home
from unfed.deploy.kit import Address, Kit
from unfed.errors import RefusedError
from unfed.runtime.durable import write_durably

logger = logging.getLogger(__name__)

_RELAY, _AGENT = "unfed.deploy.relay.Relay", "unfed.deploy.agent.Agent"
# NVFlare's server does not start without a store for jobs. It gets no means of running one.
_SERVER_COMPONENTS = ("job_manager", "job_store")


def found_authority(home: Home, address: Address) -> None:
    """Make a new certificate authority and the server's kit. Nothing of an earlier one is kept."""
    logger.info("Making a certificate authority for the server at %s", address)
    for folder in (home.authority, home.server, home.kit("any").parent, home.folder / "admin"):
        shutil.rmtree(folder, ignore_errors=True)
    with _provisioned(home.authority, address, [], CertBuilder()) as output:
        authority, certificate, key = (
            (output / address.host / "startup" / file).read_text("utf-8")
            for file in ("rootCA.pem", "server.crt", "server.key")
        )
    kit = Kit(address=address, name="server", authority=authority, certificate=certificate, key=key)
    kit.save(home.server_kit)


def issue(home: Home, site: str, request: str, key: str = "") -> Path:
    """Sign a request and write the site's kit."""
    logger.info("Issuing a kit for %s", site)
    own = Kit.load(home.server_kit)
    certificate = signing.certify(request, own.authority, _state(home)[CtxKey.ROOT_PRI_KEY], home.authority)
    home.kit(site).parent.mkdir(mode=0o700, exist_ok=True)
    own.model_copy(update={"name": site, "certificate": certificate, "key": key}).save(home.kit(site))
    return home.kit(site)


def certified_at_founding(home: Home) -> dict[str, str]:
    """By name, the fingerprints of the keys that the authority made itself. In release 0.1 it made the sites'."""
    pairs = {name: pair for name, pair in _state(home).items() if isinstance(pair, dict)}
    return {name: signing.fingerprint(pair["cert"]) for name, pair in pairs.items()}


def lay_out_server(home: Home) -> None:
    resources = _lay_out(home.server, Kit.load(home.server_kit), "server")
    resources["servers"][0]["max_num_clients"] = 10_000
    resources["snapshot_persistor"]["args"]["storage"]["args"]["root_dir"] = str(home.server / "snapshots")
    components = {component["id"]: component for component in resources["components"]}
    components["job_manager"]["args"]["uri_root"] = str(home.server / "jobs")
    resources["components"] = [*map(components.get, _SERVER_COMPONENTS), {"id": "relay", "path": _RELAY}]
    _write(home.server / "local" / "resources.json", resources)


def lay_out_site(workspace: Path, kit: Kit, target: str) -> None:
    """Build a site's workspace. Its scripts and policy come from its own installation, not the coordinator.

    It has none of NVFlare's components, such as those that start jobs and upload logs.
    """
    own = {"components": [{"id": "agent", "path": _AGENT}], "allow_log_streaming": False}
    _write(workspace / "local" / "resources.json", _lay_out(workspace, kit, "client") | own)
    client = json.loads((path := workspace / "startup" / "fed_client.json").read_bytes())
    client["servers"][0]["service"]["target"] = target
    _write(path, client)


def _state(home: Home) -> dict[str, Any]:
    consortium = Kit.load(home.server_kit).address.consortium
    return dict(json.loads((home.authority / consortium / "state" / "cert.json").read_bytes()))


def _lay_out(workspace: Path, kit: Kit, role: str) -> dict[str, Any]:
    """Provision a workspace. Returns its resources, for the caller to finish and write."""
    shutil.rmtree(workspace, ignore_errors=True)
    sites, name = ([kit.name], kit.name) if role == "client" else ([], kit.address.host)
    with (
        TemporaryDirectory(dir=workspace.parent) as root,
        _provisioned(Path(root), kit.address, sites) as output,
    ):
        (output / name).rename(workspace)
    workspace.chmod(0o700)
    for file, text in (
        ("rootCA.pem", kit.authority),
        (f"{role}.crt", kit.certificate),
        (f"{role}.key", kit.key),
    ):
        write_durably(workspace / "startup" / file, text.encode())
    # What is not granted is refused, and nothing is. The two rights that would run code are refused by name too.
    rights = {"project_admin": {"byoc": "none", "shell_commands": "none"}}
    _write(workspace / "local" / "authorization.json", {"format_version": "1.0", "permissions": rights})
    resources: dict[str, Any] = json.loads((workspace / "local" / "resources.json.default").read_bytes())
    return resources | {"class_allow_list": [_RELAY if role == "server" else _AGENT]}


@contextmanager
def _provisioned(root: Path, address: Address, sites: Sequence[str], *builders: object) -> Iterator[Path]:
    project = Project(address.consortium, "An unfed consortium")
    project.set_server(address.host, signing.ORGANISATION, {"fed_learn_port": address.port})
    for site in sites:
        project.add_client(site, signing.ORGANISATION, {})
    steps = [WorkspaceBuilder(), StaticFileBuilder(config_folder="config", scheme="http"), *builders]
    outcome = Provisioner(str(root), steps).provision(project, logger=logger)
    if outcome.get(CtxKey.BUILD_ERROR):
        raise RefusedError("NVFlare could not make the kits; --verbose says why.")
    output = Path(outcome[CtxKey.CURRENT_PROD_DIR])
    try:
        yield output
    finally:
        shutil.rmtree(output)
        for path in root.rglob("*"):  # the authority's state holds its key and the server's
            path.chmod(0o700 if path.is_dir() else 0o600)


def _write(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")
