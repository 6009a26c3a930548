"""Finding a user's own model.

Python knows one module by each name, but two projects may each have a `net.py`. So a project's
modules are in `sys.modules` only while it is open, and projects with code of their own take turns.
"""

import site
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from unfed.config.settings import Settings

type Modules = dict[str, ModuleType]

_turn = threading.RLock()
_imported: dict[Path, tuple[Modules, list[bytes]]] = {}
"""Each folder's modules with their source, so that they are imported again only after an edit."""


@contextmanager
def importing_from(folder: Path, settings: Settings) -> Iterator[None]:
    """The module is looked for in `folder`, then on Python's path, then in the working folder."""
    if settings.model.own_code is None:
        yield
        return
    name = settings.model.own_code.partition(":")[0].partition(".")[0]
    folder, working = folder.resolve(), Path.cwd()
    with _turn, ExitStack() as undo:
        invalidate_caches()
        if name in _module_names(folder):
            undo.enter_context(_own_modules(folder))
        elif PathFinder.find_spec(name) is None and name in _module_names(working):
            undo.enter_context(_own_modules(working))
        for path in map(str, (folder, working)):
            sys.path.append(path)
            undo.callback(_leave_path, path)
        yield


class _Finder:
    """Finds the modules of one folder ahead of Python's path, which may hold another project's."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, _module_names(folder)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.folder)]) if name in self.names else None


@contextmanager
def _own_modules(folder: Path) -> Iterator[None]:
    finder = _Finder(folder)
    # What the caller has imported from this very folder stays, so that both mean the same classes.
    names = {name for name in finder.names if not _comes_from(folder, sys.modules.get(name))}
    others = _take_out(names)
    modules, sources = _imported.get(folder, ({}, []))
    if _sources(modules) == sources:
        sys.modules.update({name: module for name, module in modules.items() if _top(name) in names})
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        modules = _take_out(names)
        _imported[folder] = modules, _sources(modules)
        sys.modules.update(others)


def _module_names(folder: Path) -> set[str]:
    """Its modules and packages. A file that is named like an installed library does not replace it."""
    names = {path.stem for path in folder.glob("*.py")} | {path.parent.name for path in folder.glob("*/*.py")}
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    reserved = {*sys.stdlib_module_names, "__main__", "unfed"}
    return {name for name in names - reserved if PathFinder.find_spec(name, libraries) is None}


def _comes_from(folder: Path, module: ModuleType | None) -> bool:
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return any(place and Path(place).parent.resolve() == folder for place in places)


def _take_out(names: set[str]) -> Modules:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _top(name) in names}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _sources(modules: Modules) -> list[bytes]:
    files = (Path(getattr(module, "__file__", None) or "") for module in modules.values())
    return [file.read_bytes() for file in files if file.is_file()]


def _leave_path(path: str) -> None:
    """Its last entry, since the caller may have had the same folder further up."""
    del sys.path[-1 - sys.path[::-1].index(path)]
