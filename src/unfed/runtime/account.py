"""Who runs this command, as the operating system knows them."""

import getpass
import os


def account() -> str | None:
    """`None` where the user has no name, as in some containers."""
    try:
        name = getpass.getuser()
    except KeyError, OSError:
        return None
    # A deployment's commands all run as the server's user, so that name alone would tell nobody apart.
    person = os.environ.get("SUDO_USER", name)
    return name if person == name else f"{person} as {name}"
