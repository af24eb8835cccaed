"""Decorators for compiled code. All of it releases the GIL and keeps NaN's meaning."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler as NumbaCompiler
from numba.core.runtime import rtsys

from headwater.core.cache import cache_folder
from headwater.core.compiler import Compiler

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (headwater[\w.]*) import (?:\(([^)]*)\)|(.*))", re.MULTILINE)
_SOURCE_ROOT = Path(__file__).parents[2]
_compilers: list[Compiler] = []
_choosing_folder = threading.Lock()
"""The setting is the whole process's, and runs in several threads import their steps at once."""


def kernel(function: F) -> F:
    """Compile a function that Python calls. The machine code is cached, so a second process compiles nothing."""
    # Numba notices edits to a kernel's own file only. A folder per version of its dependencies covers the rest.
    with _choosing_folder:
        users_folder = numba.config.CACHE_DIR
        root = Path(users_folder).expanduser() if users_folder else cache_folder()
        numba.config.CACHE_DIR = str(root / _digest(Path(function.__code__.co_filename)))
        try:
            compiled = numba.njit(cache=True, **_OPTIONS)(function)
        finally:
            numba.config.CACHE_DIR = users_folder
    compiled._cache.load_overload = partial(_load, function, compiled._cache.load_overload)
    return compiled


def _load(function: Callable[..., Any], from_cache: Callable[..., Any], signature: Any, target: Any) -> Any:
    found = from_cache(signature, _RuntimeOnly(target))
    if found is None and _compilers:
        with event.trigger_event("numba:compile"):
            _compilers[-1].compile(function, signature)
        found = from_cache(signature, _RuntimeOnly(target))
    return found


class _RuntimeOnly:
    """To load machine code, Numba would first import all of its compiler, and SciPy. The code needs only a runtime."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def refresh(self) -> None:
        rtsys.initialize(self._target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)


def part(function: F) -> F:
    """Compile a function that only kernels call."""
    return _inner(function)


def hot(function: F) -> F:
    """Like `part`, without counting references: faster, but it can neither create arrays nor return them."""
    return _inner(function, _nrt=False)


def inline(function: F) -> F:
    """Like `hot`, and copied into each caller. Passing many arrays for each row can cost more than the work."""
    return _inner(function, _nrt=False, forceinline=True)


class _OnlyLinked(JITCodeLibrary):
    """Each kernel gets a copy of the functions that it calls, so their own machine code would never run."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _InnerCompiler(NumbaCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _OnlyLinked(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        # Callers find its code under its entry point, for which any built-in method of its own will do.
        result = super().compile_extra(function)._replace(entry_point=object().__dir__)
        result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


def _inner(function: F, forceinline: bool = False, **options: bool) -> F:
    # Unless told, a function takes `forceinline` from whichever caller is compiled first.
    own = {"no_cpython_wrapper": True, "forceinline": forceinline, "pipeline_class": _InnerCompiler}
    compiled = numba.njit(**own, **_OPTIONS, **options)(function)
    # Left to itself, Numba compiles a function once more for each constant that it is called with.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: typed(tuple(map(numba.types.unliteral, args)), kws)
    return compiled


at: Callable[[int], int] = np.uint64  # type: ignore[assignment]
"""Marks an index as not negative, which spares a tight loop the check for counting from the end."""


@contextmanager
def on_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` whenever a kernel is not in the cache and has to be compiled."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            notify()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@contextmanager
def compiling_apart() -> Iterator[None]:
    """For a process that is meant to run for long, and to stay small."""
    with closing(Compiler()) as compiler:
        _compilers.append(compiler)
        try:
            yield
        finally:
            _compilers.remove(compiler)


@cache
def _digest(file: Path) -> str:
    found, waiting = {file}, [file]
    while waiting:
        new = _imports(waiting.pop()) - found
        found |= new
        waiting += new
    return hashlib.sha256("".join(_source(path) for path in sorted(found)).encode()).hexdigest()[:16]


@cache
def _imports(file: Path) -> set[Path]:
    modules = [
        name
        for package, wrapped, names in _IMPORT.findall(_source(file))
        for name in (package, *(f"{package}.{member}" for member in re.findall(r"\w+", wrapped + names)))
    ]
    paths = (_SOURCE_ROOT / f"{module.replace('.', '/')}.py" for module in modules)
    return {path for path in paths if path.is_file()}


@cache
def _source(file: Path) -> str:
    return file.read_text(encoding="utf-8")
