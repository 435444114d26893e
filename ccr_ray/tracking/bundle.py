"""The source that travels inside a served model: only the modules that inference can import."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_PACKAGE, _SCRIPT = "ccr_ray", "ccr_ray.tracking.served"
_DISTRIBUTIONS = {"PIL": "pillow", "open_clip": "open_clip_torch", "yaml": "pyyaml"}
_IMPORTED_FOR_US = ("sentencepiece", "protobuf")  # by transformers, for some tokenizers


@dataclass(frozen=True)
class Bundle:
    script: Path
    package: Path
    requirements: list[str]


def write_bundle(folder: Path) -> Bundle:
    """The copy has a name of its own, so it never hides, or mixes with, an installed ccr-ray."""
    sources, libraries = _closure()
    digest = hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
    alias = f"{_PACKAGE}_{digest[:8]}"
    for name, source in sources.items():
        path = (
            Path("served.py")
            if name == _SCRIPT
            else Path(alias, *_file(name).relative_to(_ROOT).parts[1:])
        )
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(source.replace(_PACKAGE.encode(), alias.encode()))
    (folder / alias / "__init__.py").touch()
    pins = []
    for name in sorted(
        {_DISTRIBUTIONS.get(name, name) for name in (*libraries, *_IMPORTED_FOR_US)}
    ):
        with contextlib.suppress(PackageNotFoundError):  # an extra that is not installed here
            pins.append(f"{name}=={version(name).partition('+')[0]}")
    return Bundle(folder / "served.py", folder / alias, pins)


def _closure() -> tuple[dict[str, bytes], set[str]]:
    """Module -> its source, for all that the script can import, and the libraries that they use."""
    sources: dict[str, bytes] = {}
    libraries: set[str] = set()
    waiting = [_SCRIPT]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top != _PACKAGE:
            libraries.add(top)
        elif name != _PACKAGE and name not in sources and _file(name).is_file():
            sources[name] = _file(name).read_bytes()
            waiting += [name.rpartition(".")[0], *_imports(ast.parse(sources[name]))]
    return sources, libraries - sys.stdlib_module_names


def _file(module: str) -> Path:
    path = _ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _imports(node: ast.AST) -> Iterator[str]:
    """Those inside functions too, but not those for the type checker."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names if alias.name.islower())
    elif not (isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)
