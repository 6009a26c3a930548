"""Signing requests, made and signed by NVFlare. A site keeps its key, and the coordinator sees only the request."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key
from cryptography.x509.oid import NameOID

from unfed.errors import InputError

ORGANISATION = "unfed"
_LEAST_BITS = 2048


def new_request(name: str, scratch: Path) -> tuple[str, str]:
    """A new private key and its request. They pass through `scratch`, and not the system's temporary folder."""
    from nvflare.tool.cert.cert_commands import generate_csr_files

    with TemporaryDirectory(dir=scratch) as folder:
        files = generate_csr_files(name, ORGANISATION, "client", folder)
        return Path(files["key_path"]).read_text("ascii"), Path(files["csr_path"]).read_text("ascii")


def read_request(path: Path) -> tuple[str, str]:
    """The name of the site that it is for, and the request."""
    try:
        request = x509.load_pem_x509_csr(content := path.read_bytes())
        key, [name] = request.public_key(), request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except ValueError, UnsupportedAlgorithm:
        raise InputError(
            f"{path} is damaged, or is no signing request. A site makes one with `unfed deploy request`."
        ) from None
    if b"PRIVATE KEY" in content:
        raise InputError(
            f"{path} holds a private key. Delete it, and have the site make a request in a new folder."
        )
    if not request.is_signature_valid:
        raise InputError(f"{path} was changed after it was made. Ask the site to send it again.")
    if not isinstance(key, RSAPublicKey) or key.key_size < _LEAST_BITS:
        raise InputError(f"NVFlare needs an RSA key of at least {_LEAST_BITS} bits, and {path} has another.")
    return str(name.value), request.public_bytes(Encoding.PEM).decode()


def certify(request: str, authority: str, authority_key: str, scratch: Path) -> str:
    """A client's certificate, whatever role the request asks for. It expires with the authority."""
    from nvflare.tool.cert.cert_commands import sign_csr_files

    files = {"rootCA.pem": authority, "rootCA.key": authority_key, "ca.json": "{}", "site.csr": request}
    with TemporaryDirectory(dir=scratch) as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "ascii")
        signed = sign_csr_files(f"{folder}/site.csr", folder, f"{folder}/signed", "client")
        return Path(signed["signed_cert"]).read_text("ascii")


def fingerprint(pem: str) -> str:
    """Of the public key in a private key, a request or a certificate, short enough to read out."""
    content = pem.encode()
    key: PublicKeyTypes
    if "CERTIFICATE REQUEST-----" in pem:
        key = x509.load_pem_x509_csr(content).public_key()
    elif "CERTIFICATE-----" in pem:
        key = x509.load_pem_x509_certificate(content).public_key()
    else:
        key = load_pem_private_key(content, None).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return digest[:16].hex(" ", 2)
