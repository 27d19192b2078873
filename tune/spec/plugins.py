"""A user's algorithm or backbone: importing it, its version, and getting it to the workers."""

import contextlib
import importlib
import importlib.util
import inspect
import pickle
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from casn._shadowing import ROOT
from casn.algorithms.base import Algorithm
from casn.algorithms.declaration import check_declaration
from casn.algorithms.learner import Learner
from casn.errors import first_line, suggest
from casn.hashing import digest

OURS = ("casn", "tune", "analysis", "cluster")
LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


@dataclass(frozen=True)
class Code:
    algorithm: type[Learner]
    version: int | str
    pickled: bytes | None = None
    """The class by value, so that workers need not have its files and never see later edits."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The modules that it imports from its own folder, by their paths in it."""

    def __reduce__(self) -> tuple[Any, ...]:
        if self.pickled is None:
            return Code, (self.algorithm, self.version)
        return _arrive, (self.pickled, self.version)


def _arrive(pickled: bytes, version: str) -> Code:
    return Code(pickle.loads(pickled), version, pickled)


def load_user_code(entry: str, folders: Iterable[Path]) -> Code:
    """`module:Class` or `/path/file.py:Class`. A ValueError says what is wrong with it."""
    module, name, folder = _locate(entry, folders, "Class")
    with _fresh_imports(folder) if folder else contextlib.nullcontext():
        algorithm = _class(_import(module), name)
        check_declaration(algorithm)
        local = _modules_in(folder) if folder else {}
        bases = {base.__module__ for base in algorithm.__mro__ if issubclass(base, Algorithm)}
        sources = _sources(local.keys() | bases)
        pickled = (
            _by_value(algorithm, local.values(), "its `setup`, not at the top of the module")
            if folder
            else None
        )
    version = f"{algorithm.version}-{digest(sources, Algorithm.version)[:8]}"
    return Code(algorithm, version, pickled, _files(local, folder))


@dataclass(frozen=True)
class UserFunction:
    """Its answers cover the modules that have been imported so far, also by calling it."""

    function: Callable[[], Any]
    module: str
    name: str
    folder: Path | None

    def version(self) -> str:
        homes = {self.module, getattr(self.function, "__module__", self.module)}
        return digest(self.name, _sources(self._modules().keys() | (homes & sys.modules.keys())))

    def files(self) -> dict[str, bytes]:
        return _files(self._modules(), self.folder)

    def check_sendable(self, made: object) -> None:
        if self.folder:
            _by_value(made, self._modules().values(), "the network's `forward`")

    def _modules(self) -> dict[str, ModuleType]:
        return _modules_in(self.folder) if self.folder else {}


@contextlib.contextmanager
def user_function(entry: str, folders: Iterable[Path]) -> Iterator[UserFunction]:
    """`module:function`, `FILE.py:function` or `FOLDER/package.module:function`.

    A ValueError on entering says what is wrong with it. What is made from the user's own modules
    in this block travels by value afterwards, so workers need not have their files.
    """
    place, _, name = entry.rpartition(":")
    if place.endswith(".py") or "/" in place:
        path = Path(place).expanduser().absolute()
        entry, folders = f"{path if place.endswith('.py') else path.name}:{name}", [path.parent]
    module, name, folder = _locate(entry, folders, "function")
    with _fresh_imports(folder) if folder else contextlib.nullcontext():
        imported = _import(module)
        if not callable(function := getattr(imported, name, None)):
            known = [key for key, value in vars(imported).items() if inspect.isfunction(value)]
            hint = suggest(name, known).rstrip(".") if known else "Define one"
            raise ValueError(f"{module} has no function called {name}. {hint}")
        with contextlib.redirect_stdout(sys.stderr):
            yield UserFunction(function, module, name, folder)
        local = _modules_in(folder) if folder else {}
    # cloudpickle sends only the name of a module if the caller has imported one of that name too.
    for key in local.keys() & sys.modules.keys():
        local[key].__name__ = f"{key}_as_hashed"


def _locate(entry: str, folders: Iterable[Path], kind: str) -> tuple[str, str, Path | None]:
    """The module, the name in it, and its folder unless it is installed."""
    module, _, name = entry.rpartition(":")
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise ValueError(f"there is no file {module}. Check the path")
        module, folders = Path(module).stem, [Path(module).parent]
    elif not all(part.isidentifier() for part in module.split(".")):
        raise ValueError(f"write it as module:{kind} or file.py:{kind}")
    if module == "__main__":
        raise ValueError(
            f"a running script has no version. Move the {kind.lower()} to a file of its own"
        )
    return module, name, _home(module.partition(".")[0], list(dict.fromkeys(folders)))


def _sources(modules: Iterable[str]) -> list[str]:
    return [
        Path(inspect.getfile(sys.modules[one])).read_bytes().replace(b"\r\n", b"\n").hex()
        for one in sorted(modules)
        if one.partition(".")[0] not in OURS and getattr(sys.modules[one], "__file__", None)
    ]


def _files(modules: dict[str, ModuleType], folder: Path | None) -> dict[str, bytes]:
    paths = [Path(file) for one in modules.values() if (file := getattr(one, "__file__", None))]
    return {str(path.relative_to(str(folder))): path.read_bytes() for path in paths}


def place_in_user_code(error: BaseException) -> str:
    """Such as " at vrex.py, line 12", or nothing if only our code and libraries were running."""
    homes = [*LIBRARIES, *(ROOT / package for package in OURS)]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        installed = "site-packages" in file.parts or any(map(file.is_relative_to, homes))
        if file.is_absolute() and not installed:
            return f" at {file.name}, line {frame.lineno}"
    return ""


def _home(top: str, folders: list[Path]) -> Path | None:
    """The folder that holds this top-level module, or None if it is an installed package."""
    for folder in folders:
        if (folder / f"{top}.py").is_file() or any((folder / top).glob("**/*.py")):
            if top in OURS or (top in sys.modules and top not in _modules_in(folder)):
                raise ValueError(f"another module is called {top} too. Rename yours")
            return folder
    found = importlib.util.find_spec(top)
    if found is None:
        places = " or ".join(map(str, folders))
        raise ValueError(f"there is no {top}.py in {places}, nor such a package. Check the name")
    if top in OURS or not (found.has_location and found.origin):
        return None
    home = Path(found.origin).parents[bool(found.submodule_search_locations)]
    return None if any(map(home.is_relative_to, LIBRARIES)) else home


def _modules_in(folder: Path) -> dict[str, ModuleType]:
    """The user's modules that were imported from this folder."""
    found = {}
    for name, module in list(sys.modules.items()):
        top, attributes = name.partition(".")[0], getattr(module, "__dict__", {})
        if top in (*OURS, "__main__"):
            continue
        stem = str(folder / top)
        with contextlib.suppress(Exception):  # Some libraries' modules compute their __path__.
            places = [attributes.get("__file__") or "", *attributes.get("__path__", ())]
            if any(one in (stem, f"{stem}.py") or one.startswith(f"{stem}/") for one in places):
                found[name] = module
    return found


@contextlib.contextmanager
def _fresh_imports(folder: Path) -> Iterator[None]:
    """What runs must be what is hashed, also where a notebook has imported an older version."""
    earlier = {name: sys.modules.pop(name) for name in _modules_in(folder)}
    no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in _modules_in(folder):
            del sys.modules[name]
        sys.path.remove(str(folder))
        sys.modules.update(earlier)
        sys.dont_write_bytecode = no_bytecode


def _import(module: str) -> ModuleType:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return importlib.import_module(module)
    except (Exception, SystemExit) as error:
        place = "" if isinstance(error, SyntaxError) else place_in_user_code(error)
        raise ValueError(
            f"importing {module} raised {type(error).__name__}: {first_line(error)}{place}. Mend it"
        ) from error


def _class(module: ModuleType, name: str) -> type[Algorithm]:
    found = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Algorithm) and value is not Algorithm
    }
    if name not in found:
        hint = suggest(name, found).rstrip(".") if found else "Define one"
        raise ValueError(
            f"{module.__name__} has no subclass of casn.Algorithm called {name}. {hint}"
        )
    return found[name]


def _by_value(code: object, modules: Iterable[ModuleType], better_place: str) -> bytes:
    from ray import cloudpickle  # `casn train` needs no Ray for the built-in rows.

    with contextlib.ExitStack() as registered:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(code))
        except Exception as error:
            raise ValueError(
                f"it cannot be sent to the workers ({first_line(error)}). "
                f"Create such objects in {better_place}"
            ) from error
