"""Installs Lamina in each framework that LAMINA_FRAMEWORKS names, once the program imports it.

Python runs this at start-up. It imports nothing of Lamina's until that is needed, because any
program that a job starts inherits it, whatever its interpreter.
"""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

FRAMEWORK_OF_MODULE = {"torch": "torch", "cupy": "cupy", "numba.cuda": "numba", "rmm": "rmm"}


def package_folder() -> str | None:
    """None if this interpreter lacks Lamina. Any folder of that name would have a spec."""
    spec = importlib.util.find_spec("lamina")
    return os.path.dirname(spec.origin) if spec is not None and spec.origin else None


def install(framework: str) -> None:
    if package_folder() is None:
        print(
            f"lamina: not installed for {sys.executable}, so {framework} keeps its own allocator",
            file=sys.stderr,
        )
        return
    adapter = importlib.import_module(f"lamina.{framework}")
    # It is missing while the adapter itself is importing the framework.
    if not hasattr(adapter, "install"):
        return
    from lamina import UnsupportedError, _usage

    try:
        adapter.install()
    except UnsupportedError as error:  # the program can still run, on the framework's allocator
        print(f"lamina: {error}", file=sys.stderr)
        _usage.note(str(error))
    else:
        _usage.note(f"{framework} was imported, but allocated nothing on a GPU")


def report_if_unused() -> None:
    """Only in the process that `lamina run` became."""
    if not os.environ.get("LAMINA_RUN_LOG", "").startswith(f"/proc/{os.getpid()}/"):
        return
    if package_folder() is not None:
        importlib.import_module("lamina._usage").report()
    else:
        print(
            f"lamina: nothing used Lamina: it is not installed for {sys.executable}; "
            "install the package, or add --intercept",
            file=sys.stderr,
        )


def stand_in_for_memory_saver() -> importlib.machinery.ModuleSpec | None:
    """The real module cannot see Lamina's memory, so it would pause and free nothing."""
    package = package_folder()
    if package is None:
        return None
    source = os.path.join(package, "torch", "_memory_saver.py")
    return importlib.util.spec_from_file_location("torch_memory_saver", source)


class InstallAfterImport:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        framework = FRAMEWORK_OF_MODULE.get(name)
        wanted = os.environ.get("LAMINA_FRAMEWORKS", "").split(",")
        if name == "torch_memory_saver" and "torch" in wanted:
            return stand_in_for_memory_saver()
        if framework is None or framework not in wanted or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            execute(module)
            install(framework)

        spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


def supply_python_stacks() -> None:
    """Intercepted calls show Python's lines in findings and reports once the package is loaded."""
    wants_stacks = "debug" in os.environ.get("LAMINA_CHAIN", "") or os.environ.get("LAMINA_EXPLAIN")
    if os.environ.get("LAMINA_INTERCEPT") and wants_stacks and package_folder() is not None:
        importlib.import_module("lamina")


def run_the_module_that_this_hides() -> None:
    # The native command and the package each have a copy of this file, and one is enough.
    others = [folder for folder in sys.path if not folder.endswith("/lamina/_startup")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


sys.meta_path.insert(0, InstallAfterImport())
atexit.register(report_if_unused)
supply_python_stacks()
run_the_module_that_this_hides()
