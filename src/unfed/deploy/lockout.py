"""Shutting sites out of the server."""

from collections.abc import Collection

from unfed.deploy.admin import Admin
from unfed.deploy.home import Home


def lock_out(home: Home, sites: Collection[str], admin: Admin | None) -> None:
    """No job names a site that is off the roll. A server that is not running learns of it when it starts."""
    roll = home.roll()
    kept, removed = (site for site in roll.sites if site not in sites), sorted({*roll.removed, *sites})
    home.save(roll.model_copy(update={"sites": tuple(kept), "removed": tuple(removed)}))
    for site in sites:
        home.kit(site).unlink(missing_ok=True)
        if admin is not None:
            admin.lock_out(site)
