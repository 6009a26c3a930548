"""Which files are DICOM. Telling that needs no pydicom, so that the error for its absence can name the extra."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from unfed.errors import InputError

DICOM_SUFFIXES = (".dcm", ".dicom", ".dic", ".ima")
_PREAMBLE = 128


def has_dicom_content(path: Path) -> bool:
    """Scanners name files IM000001 or by a UID, so the name does not tell."""
    try:
        if not path.is_file():  # opening a pipe would block
            return False
        with path.open("rb") as stream:
            head = stream.read(_PREAMBLE + 4)
    except OSError, ValueError:  # a table's cell need not be a possible path
        return False
    # Older files have no preamble, and begin with one of the first elements of group 2 or 8.
    is_bare = len(head) > _PREAMBLE and head[:2] in (b"\x02\0", b"\x08\0") and head[2] <= 0x16 and not head[3]
    return head[_PREAMBLE:] == b"DICM" or is_bare


def require_extra(subject: str) -> None:
    """`subject` begins the error's sentence."""
    if not all(map(find_spec, ("pydicom", "imagecodecs"))):
        raise InputError(f"{subject}, which needs the extra unfed[dicom]: pip install '.[dicom]' in a clone.")


def dicom_images(root: Path, files: Iterable[str], name: str, *, labelled: bool) -> list[str]:
    """Those of a folder's files that are DICOM images, or look like damaged ones. `name` is the folder's."""
    candidates = [
        file for file in files if file.lower().endswith(DICOM_SUFFIXES) or has_dicom_content(root / file)
    ]
    if not candidates:
        return []
    require_extra(f"{name} holds DICOM")
    from unfed.data.images.dicom_header import is_named_after_patient, is_other_object

    images = [file for file in candidates if not is_other_object(root / file)]
    # A class's name goes to the coordinator, and an archive exports one folder a patient or study.
    one_of_each = {file.partition("/")[0]: file for file in images if labelled and "/" in file}
    if any(is_named_after_patient(folder, root / file) for folder, file in one_of_each.items()):
        raise InputError(
            f"{name} has folders named after patients or studies, not classes. Put each image in a folder "
            "named for its class, or list the images in a CSV of path, label and id."
        )
    return images
