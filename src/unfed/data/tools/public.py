"""`unfed data get`: public data sets, fetched from their publishers and checked."""

import hashlib
import urllib.request
import zipfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import URLError

from unfed.errors import InputError, RefusedError, unknown
from unfed.runtime.progress import Progress, silent

_TIMEOUT, _MEBIBYTE = 60, 2**20


@dataclass(frozen=True)
class PublicSet:
    url: str
    file: str
    checksum: str
    """Of `file`, as `algorithm:digits`."""
    credit: str
    licence: str
    archive_checksum: str | None = None
    """Where the download is a zip archive that holds `file`."""
    split_flags: tuple[str, ...] = ()
    """What `unfed split` must be told about it."""


@dataclass(frozen=True)
class Fetched:
    path: Path
    downloaded: bool
    """False if it was already there."""
    source: PublicSet


# UCI publishes no checksums. These two are the ones that several unrelated projects record for its archive.
_CREDIT = PublicSet(
    "https://archive.ics.uci.edu/static/public/350/default+of+credit+card+clients.zip",
    "default of credit card clients.xls",
    "sha256:30c6be3abd8dcfd3e6096c828bad8c2f011238620f5369220bd60cfc82700933",
    "Default of Credit Card Clients, by I-Cheng Yeh and Che-hui Lien (2009). "
    "UCI Machine Learning Repository, doi:10.24432/C55S3H.",
    "CC BY 4.0",
    "sha256:56c885f84457f6680f8438f02bfcdac9579323d8a94465ee5f26e32baa727602",
    ("--label", "default payment next month", "--id", "ID"),
)

# At 28 and at 64 pixels, from info.py in the makers' package, medmnist 3.0.2.
_MEDMNIST_MD5 = {
    "pathmnist": ("a8b06965200029087d5bd730944a56c1", "55aa9c1e0525abe5a6b9d8343a507616"),
    "dermamnist": ("0744692d530f8e62ec473284d019b0c7", "b70a2f5635c6199aeaa28c31d7202e1f"),
    "octmnist": ("c68d92d5b585d8d81f7112f81e2d0842", "e229e9440236b774d9f0dfef9d07bdaf"),
    "pneumoniamnist": ("28209eda62fecd6e6a2d98b1501bb15f", "8f4eceb4ccffa70c672198ea285246c6"),
    "retinamnist": ("bd4c0672f1bba3e3a89f0e4e876791e4", "afda852cc34dcda56f86ad2b2457dbcc"),
    "breastmnist": ("750601b1f35ba3300ea97c75c52ff8f6", "742edef2a1fd1524b2efff4bd7ba9364"),
    "bloodmnist": ("7053d0359d879ad8a5505303e11de1dc", "2b94928a2ae4916078ca51e05b6b800b"),
    "tissuemnist": ("ebe78ee8b05294063de985d821c1c34b", "123ece2eba09d0aa5d698fda57103344"),
    "organamnist": ("68e3f8846a6bd62f0c9bf841c0d9eacc", "2dcccc29b88e6da5a01161ef20cda288"),
    "organcmnist": ("b9ceb9546e10131b32923c5bbeaea2b1", "3ce34a8724ea6f548e6db4744d03b6a9"),
    "organsmnist": ("9ab87b696fb54e2a387ebe992d6ed5f1", "53a6d115339d874c25e309a994ff46d3"),
}
_MEDMNIST_CREDIT = (
    "MedMNIST v2, by Jiancheng Yang, Rui Shi, Donglai Wei, Zequan Liu, Lin Zhao, Bilian Ke, Hanspeter Pfister "
    "and Bingbing Ni (Scientific Data, 2023). Its makers ask you also to cite the source of the images, which "
    "medmnist.github.io names. It is not meant for clinical use."
)

CATALOGUE = {"credit-default": _CREDIT} | {
    name + size: PublicSet(
        f"https://zenodo.org/records/10519652/files/{name}{size}.npz?download=1",
        f"{name}{size}.npz",
        f"md5:{digits}",
        _MEDMNIST_CREDIT,
        "CC BY-NC 4.0" if name == "dermamnist" else "CC BY 4.0",
    )
    for name, both in _MEDMNIST_MD5.items()
    for size, digits in zip(("", "_64"), both, strict=True)
}


def get(name: str, out: Path, progress: Progress = silent) -> Fetched:
    """Put the data set's file in the folder `out`, whole and checked or not at all."""
    if name.casefold().startswith("chestmnist"):
        raise InputError("chestmnist gives an image several labels, and unfed takes only one from an npz.")
    if (source := CATALOGUE.get(name.casefold())) is None:
        raise unknown("data set", name, CATALOGUE)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. --out takes a folder.")
    if (path := out / source.file).exists():
        if not _matches(path, source.checksum):
            raise RefusedError(f"{path} is not the published file. Move it away, or choose another --out.")
        return Fetched(path, False, source)

    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=out) as drafts:
        draft = Path(drafts, source.file)
        if source.archive_checksum is None:
            _download(source.url, draft, progress)
        else:
            _download(source.url, archive := Path(drafts, "archive.zip"), progress)
            _require(archive, source.archive_checksum, source.url)
            with zipfile.ZipFile(archive) as zipped:
                zipped.extract(source.file, drafts)
        _require(draft, source.checksum, source.url)
        draft.replace(path)
    return Fetched(path, True, source)


def _download(url: str, path: Path, progress: Progress) -> None:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response, path.open("wb") as file:
            size = response.length
            while block := response.read(_MEBIBYTE):
                file.write(block)
                if size:
                    progress("download (MiB)", -(-file.tell() // _MEBIBYTE), -(-size // _MEBIBYTE))
            if size and file.tell() < size:
                raise ConnectionError(f"the connection ended after {file.tell():,} of {size:,} bytes")
    except (OSError, HTTPException) as error:
        reason = error.reason if type(error) is URLError else error
        raise RefusedError(f"Can't fetch {url}: {reason}. Nothing was kept; try again.") from error


def _require(path: Path, checksum: str, url: str) -> None:
    if not _matches(path, checksum):
        raise RefusedError(
            f"What came from {url} does not have the checksum {checksum}, and was deleted. "
            "Try again; if it fails again, the publisher's file has changed or a proxy is answering instead."
        )


def _matches(path: Path, checksum: str) -> bool:
    algorithm, _, digits = checksum.partition(":")
    with path.open("rb") as file:
        # A system in FIPS mode refuses MD5 without this flag.
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest() == digits
