"""Signing requests: the coordinator never has a site's key, and a wrong request or kit is refused."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from unfed import InputError, RefusedError
from unfed.deploy.console import Console
from unfed.deploy.coordinator import Deployment
from unfed.deploy.kit import Kit
from unfed.deploy.signing import fingerprint, read_request
from unfed.deploy.station import Station

pytestmark = pytest.mark.deployment


def holders(key, folder):
    """The files with that private key in them. Its line 10 holds nothing of the public key."""
    line = key.splitlines()[10].encode()
    return [path for path in folder.rglob("*") if path.is_file() and line in path.read_bytes()]


def sign(consortium, request, status=0):
    return consortium.unfed("deploy", "sign", consortium.project, request, "--yes", status=status)


@pytest.fixture(scope="module")
def north(consortium):
    """A site that has its kit, beside one named south that has not asked yet. No server is started."""
    sites = "--site=north", "--site=south"
    invited = consortium.unfed("deploy", "init", consortium.project, "--host=fl.example.org", *sites)
    assert (invited["kits"], invited["without_kit"]) == ({}, ["north", "south"])
    station = Station(consortium.folder / "north")
    request = consortium.unfed("deploy", "request", station.folder, "--name=north")
    assert station.request("north")["key"] == request["key"]
    shutil.copy(request["request"], consortium.folder / "north.csr")
    signed = sign(consortium, consortium.folder / "north.csr")
    assert (signed["key"], signed["authority"]) == (request["key"], invited["authority"])
    station.configure(Path(signed["kit"]), data=consortium.folder)
    return station


def test_a_sites_key_stays_in_its_own_folder_also_through_a_renewal(consortium, north):
    before = north.kit
    assert holders(before.key, consortium.folder) == [north.folder / "site.kit"]
    assert consortium.deployment.status().without_kit == ["south"]
    renewed = consortium.unfed("deploy", "renew", consortium.project)
    assert (renewed["with_private_key"], renewed["without_kit"]) == ([], ["south"])
    north.configure(Path(renewed["kits"]["north"]))
    assert north.kit.key == before.key and north.kit.authority != before.authority
    certificate, authority = (
        x509.load_pem_x509_certificate(text.encode()) for text in (north.kit.certificate, north.kit.authority)
    )
    certificate.verify_directly_issued_by(authority)
    assert certificate.not_valid_after_utc == authority.not_valid_after_utc
    assert holders(before.key, consortium.folder) == [north.folder / "site.kit"]


def test_a_new_key_is_certified_only_with_a_renewal_that_voids_the_old(consortium, north):
    before, request = north.kit, consortium.unfed("deploy", "request", north.folder, "--name=north")
    assert "unfed deploy renew --request" in sign(consortium, request["request"], status=1)["error"]
    assert north.kit == before
    renewed = consortium.unfed(
        "deploy", "renew", consortium.project, "--request", request["request"], "--yes"
    )
    north.configure(Path(renewed["kits"]["north"]))
    assert fingerprint(north.kit.key) == request["key"] and north.kit.authority != before.authority
    assert not holders(before.key, consortium.folder)


def test_a_wrong_request_or_a_kit_for_another_key_is_refused(consortium, north):
    stranger = Station(consortium.folder / "stranger")
    request = consortium.unfed("deploy", "request", stranger.folder, "--name=nroth")["request"]
    assert "the invited sites are north, south" in sign(consortium, request, status=2)["error"]
    with pytest.raises(RefusedError, match="kit for the key with the fingerprint"):
        stranger.configure(consortium.deployment.home.kit("north"), data=consortium.folder)
    request = consortium.unfed("deploy", "request", stranger.folder, "--name=south")["request"]
    with pytest.raises(RefusedError, match="Nothing was signed"):
        consortium.deployment.sign(request, lambda question: False)
    consortium.deployment.remove("south")
    with pytest.raises(RefusedError, match="removed"):
        consortium.deployment.sign(request)
    assert not consortium.deployment.home.kit("south").exists()


def test_a_kit_that_brings_a_key_does_not_replace_the_sites_own(consortium, north, tmp_path):
    before, key = north.kit, Kit.load(consortium.deployment.home.server_kit)
    before.model_copy(update={"key": key.key, "certificate": key.certificate}).save(tmp_path / "north.kit")
    (waiting := Station(tmp_path / "site")).request("north")
    for station in (north, waiting):
        with pytest.raises(RefusedError, match="kit for the key with the fingerprint"):
            station.configure(tmp_path / "north.kit", data=tmp_path)
    assert north.kit == before


def test_a_refused_proxy_is_not_repeated_with_its_password(north):
    with pytest.raises(InputError, match="write it as") as refusal:
        north.configure(proxy="https://ward:hunter2@proxy.example.org:3128")
    assert "hunter2" not in str(refusal.value)


def test_a_line_that_a_power_cut_left_unfinished_costs_the_log_no_other_entry(north):
    entry = {"time": "2026-01-01T00:00:00+00:00", "task": "OfferKey", "asked": {"left": ["south"]}}
    said, line = [], json.dumps(entry) + "\n"
    console = Console(north, said.append)
    north.log_file.write_text(line + line[:-3] + line + line[:-2])
    assert north.log() == [entry, entry]
    console.refresh()
    assert said[-1].endswith("being erased: south.")


def test_what_is_no_sound_request_is_refused(consortium, north, tmp_path):
    sound, pem = (consortium.folder / "north.csr").read_bytes(), serialization.Encoding.PEM
    request = x509.load_pem_x509_csr(sound)
    altered = request.public_bytes(serialization.Encoding.DER).replace(b"north", b"south")
    other = x509.CertificateSigningRequestBuilder(request.subject)
    for content, reason in (
        (sound[:400], "is no signing request"),
        ((north.folder / "site.kit").read_bytes(), "is no signing request"),
        (sound + north.kit.key.encode(), "holds a private key"),
        (x509.load_der_x509_csr(altered).public_bytes(pem), "was changed"),
        (other.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256()).public_bytes(pem), "RSA key"),
    ):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InputError, match=reason):
            read_request(tmp_path / "file")


def test_keys_that_release_0_1_made_are_reported_and_gone_after_a_renewal(consortium, north):
    """That release kept each site's key in its kit, and in the authority's state."""
    home, kit = consortium.deployment.home, north.kit
    [state] = home.authority.rglob("cert.json")
    pair = {"north": {"cert": kit.certificate, "pri_key": kit.key}}
    state.write_text(json.dumps(json.loads(state.read_text()) | pair))
    home.request("north").unlink()
    kit.save(home.kit("north"))
    assert consortium.deployment.status().keys_held == ["north"] and len(holders(kit.key, home.folder)) == 2
    assert "north" in consortium.unfed("deploy", "renew", consortium.project)["without_kit"]
    assert consortium.deployment.status().keys_held == holders(kit.key, home.folder) == []


def expire(path):
    """Give a kit a certificate that ran out on 26 December 2020."""
    kit = Kit.load(path)
    key = serialization.load_pem_private_key(kit.key.encode(), None)
    name = x509.load_pem_x509_certificate(kit.certificate.encode()).subject
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2020, 12, 26)
    )
    certificate = draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    kit.model_copy(update={"certificate": certificate}).save(path)


def test_expired_kits_are_reported_and_renewing_replaces_all_but_a_removed_sites(consortium):
    other = consortium.folder / "renewed"
    kits = consortium.unfed("deploy", "init", other, "--site=d", "--site=e")["kits"]
    before = Kit.load(Path(kits["d"]))
    consortium.unfed("deploy", "remove", other, "--site=e", "--yes")
    expire(other / "deployment" / "server.kit"), expire(Path(kits["d"]))
    assert Deployment(other).status().expired
    site = ("site", consortium.folder / "late", "--kit", kits["d"], "--data", consortium.folder)
    for command in (("server", other), site):
        error = consortium.unfed("deploy", *command, status=1)["error"]
        assert "expired on 2020-12-26" in error and "`unfed deploy renew`" in error
    assert (
        consortium.unfed("deploy", "renew", other)["kits"] == {"d": kits["d"]}
        and not Path(kits["e"]).exists()
    )
    after = Kit.load(Path(kits["d"]))
    assert after.address == before.address and after.authority != before.authority and after.key != before.key
    assert not after.expired and not Deployment(other).status().expired
