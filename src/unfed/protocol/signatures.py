"""What a site signs, and how anyone checks it."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


def public_key(secret: bytes) -> str:
    return Ed25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw().hex()


def sign_text(secret: bytes, text: str) -> str:
    return Ed25519PrivateKey.from_private_bytes(secret).sign(text.encode()).hex()


def text_holds(signature: str | None, key: str, text: str) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(
            bytes.fromhex(signature or ""), text.encode()
        )
    except InvalidSignature, ValueError:
        return False
    return True


def sign(secret: bytes, site: str, number: int, digest: str) -> str:
    return sign_text(secret, _statement(site, number, digest))


def holds(signature: str | None, key: str, site: str, number: int, digest: str) -> bool:
    """Whether the owner of `key` signed that `site` sent an update with that hash in round `number`."""
    return text_holds(signature, key, _statement(site, number, digest))


def _statement(site: str, number: int, digest: str) -> str:
    return f"unfed update\n{site}\n{number}\n{digest}"
