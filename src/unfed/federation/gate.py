"""A site's guard: bytes come in from a coordinator that it need not trust, and bytes go out."""

import hashlib
import json
import re
import traceback
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from unfed import tasks
from unfed.config import BUILT_IN_MODELS
from unfed.errors import InputError, RefusedError
from unfed.federation import wire
from unfed.federation.conformity import conforms
from unfed.site.site import Site, SiteSetup, serve

_TASKS = tuple(tasks.Task.__subclasses__())
# Tokens and model hashes become the names of files.
_NAME = re.compile(r"[0-9a-f]{16,64}")
_WITHHELD = "It could not do that with its data. The reason stays at the site, in `unfed deploy log`."


class Gate:
    def __init__(self, setup: SiteSetup, log: Path, erased: Path) -> None:
        """The file `erased` is made when the site is erased. From then on it only confirms that."""
        self._site, self._log, self._erased = Site(setup), log, erased

    def answer(self, content: bytes) -> bytes:
        entry: dict[str, Any] = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "task": "unknown"}
        task = None
        try:
            task = _read(content)
            entry |= {"task": type(task).__name__, "asked": _summary(task)}
            reply = self._serve(self._admitted(task), entry)
        except RefusedError as error:
            entry["problem"], reply = str(error), error
        except InputError as error:
            entry["problem"], reply = str(error), RefusedError(_WITHHELD)
        except Exception as error:  # a library's message may quote cells, so not even the log gets it
            place = traceback.extract_tb(error.__traceback__)[-1]
            entry["problem"] = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            reply = RefusedError(_WITHHELD)
        if isinstance(reply, RefusedError) and isinstance(task, tasks.Survey):
            reply = tasks.Census(problem=str(reply))
        sent = wire.encode(reply)
        entry |= {
            "sent": type(reply).__name__,
            "bytes": len(sent),
            "sha256": hashlib.sha256(sent).hexdigest(),
        }
        with self._log.open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry) + "\n")
        return sent

    def _admitted(self, task: Any) -> Any:
        setup, view = self._site.setup, getattr(task, "view", None)
        if self._erased.exists() and not (isinstance(task, tasks.Purge) and task.erased):
            raise RefusedError("It was erased, and takes no more tasks.")
        if not all(map(_NAME.fullmatch, _file_names(task))):
            raise RefusedError("It refused a task with a malformed token or hash.")
        if view is None:
            return task
        if view.model.kind not in (*BUILT_IN_MODELS, setup.own_model):
            raise RefusedError(
                f"It has not agreed to run {view.model.kind}. Its operator can, with `unfed deploy site --model`."
            )
        return replace(task, view=replace(view, min_group=max(view.min_group, setup.min_group)))

    def _serve(self, task: Any, entry: dict[str, Any]) -> object:
        [reply] = serve([(self._site, task)])
        if isinstance(reply, tasks.Census) and reply.problem is not None:
            raise InputError(reply.problem)
        if isinstance(reply, tasks.Census):
            entry["public_key"] = reply.public_key
        if isinstance(reply, tasks.Updates):
            entry["signatures"] = [update.signature for update in reply.lanes if update is not None]
        if isinstance(task, tasks.Purge) and task.erased:
            self._erased.touch()
        return reply


def _read(content: bytes) -> Any:
    try:
        task = wire.decode(content)
    except wire.GarbledError:
        task = None
    if type(task) not in _TASKS or not conforms(task, type(task)):
        raise RefusedError("It does not know that task. Install the same version of unfed everywhere.")
    return task


def _file_names(task: Any) -> list[str]:
    names = [*task.view.absent_people, *task.view.forgotten_people] if hasattr(task, "view") else []
    match task:
        case tasks.FindPeople():
            names.append(task.token)
        case tasks.Personalise():
            names.append(task.parent)
        case tasks.Purge():
            names += [*task.erased_people, *task.pending_people]
    return names


def _summary(task: Any) -> dict[str, Any]:
    """The task's plain fields, and how many models it carried."""
    plain = {name: value for name, value in vars(task).items() if isinstance(value, str | int | float)}
    counts = {name: len(value) for name, value in vars(task).items() if name in ("lanes", "models")}
    return plain | counts | ({"rows": f"{task.rows.side} {task.rows.part}"} if hasattr(task, "rows") else {})
