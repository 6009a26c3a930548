"""A deployed site's door: bytes come in from a coordinator that it need not trust, and each exchange is logged."""

import hashlib
import json
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from unfed.data.parsing.labels import label_digest
from unfed.errors import InputError, RefusedError
from unfed.protocol import wire
from unfed.protocol.masking import Agreed, Masked, OfferKey
from unfed.protocol.messages import GetStatus, Purge, SiteStatus
from unfed.protocol.sums import Contribution, SumTask
from unfed.runtime.durable import exists
from unfed.site.guard import Guard
from unfed.site.handlers import HANDLERS
from unfed.site.serving import serve
from unfed.site.site import SiteSetup

_WITHHELD = "It could not do that with its data. The reason stays at the site, in `unfed deploy log`."
_UNNAMED = (
    "It has a label that is not a class, and that too few of its rows hold for it to be named. Its operator "
    "finds it with `unfed deploy log`. Make it a class, or map it to one, with --set data.labels.LABEL=CLASS."
)


class Gate:
    def __init__(self, setup: SiteSetup, log: Path, erased: Path) -> None:
        """The file `erased` is made when the site is erased. From then on it only confirms that."""
        self._guard, self._log, self._erased = Guard(setup), log, erased

    def answer(self, content: bytes) -> bytes:
        entry: dict[str, Any] = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "task": "unknown"}
        task = None
        try:
            task = _read(content)
            entry |= {"task": type(task).__name__, "asked": _summary(task)}
            reply = self._serve(task, entry)
        except RefusedError as error:
            entry["problem"], reply = str(error), error
        except InputError as error:
            entry["problem"], reply = str(error), RefusedError(_WITHHELD)
        except Exception as error:  # a library's message may quote cells, so not even the log gets it
            place = traceback.extract_tb(error.__traceback__)[-1]
            entry["problem"] = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            reply = RefusedError(_WITHHELD)
        if isinstance(reply, RefusedError) and isinstance(task, GetStatus):
            reply = SiteStatus(problem=str(reply))
        sent = wire.encode(reply)
        entry |= {
            "sent": type(reply).__name__,
            "bytes": len(sent),
            "sha256": hashlib.sha256(sent).hexdigest(),
        }
        with self._log.open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry) + "\n")
        return sent

    def _serve(self, task: Any, entry: dict[str, Any]) -> object:
        erases_it = isinstance(task, Purge) and task.erased
        if exists(self._erased) and not erases_it:
            raise RefusedError("It was erased, and takes no more tasks.")
        if erases_it:  # first, or a crash could leave a site with no state that still takes tasks
            self._erased.touch()
        [reply] = serve([(self._guard, task)])
        if isinstance(reply, SiteStatus) and reply.problem is not None:
            if not self._guard.unnamed_labels - set(map(label_digest, task.view.classes_of)):
                raise InputError(reply.problem)
            entry["problem"] = reply.problem
            return SiteStatus(problem=_UNNAMED)
        if isinstance(reply, SiteStatus):
            entry["public_key"] = reply.consent.public_key
        if isinstance(reply, Agreed):
            entry["roster"] = reply.fingerprint
        if isinstance(reply, Masked) and reply.withheld:
            entry["asked"]["sent only zeros"] = True
        shown = reply.shown if isinstance(reply, Masked) else reply
        if isinstance(shown, Contribution) and shown.signatures:
            entry["signatures"] = [*shown.signatures.values()]
        return reply


def _read(content: bytes) -> Any:
    with suppress(wire.GarbledError):
        if type(task := wire.decode(content)) in HANDLERS:
            return task
    raise RefusedError("It does not know that task. Install the same version of unfed everywhere.")


def _summary(task: Any) -> dict[str, Any]:
    """The task's plain fields, and how many models it carried."""
    plain: dict[str, Any] = {
        name: value for name, value in vars(task).items() if isinstance(value, str | int | float)
    }
    counts = {name: len(value) for name, value in vars(task).items() if name in ("lanes", "models")}
    if isinstance(task, OfferKey):
        return {"members": task.roster.members, "left": task.roster.left}
    if isinstance(task, SumTask) and task.masking:
        plain["summed with"] = sorted({*task.masking.groups.values()})
    return plain | counts | ({"rows": f"{task.rows.side} {task.rows.part}"} if hasattr(task, "rows") else {})
