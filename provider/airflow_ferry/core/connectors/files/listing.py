"""The files that a glob matches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from glob import has_magic
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem


def matching(filesystem: AbstractFileSystem, pattern: str) -> dict[str, Mapping[str, Any]]:
    """In order of name, each with what the listing said of it, if anything."""
    if isinstance(filesystem, LocalFileSystem):
        return {path: {} for path in sorted(map(str, _walk(Path(pattern))))}
    found = filesystem.glob(pattern, detail=True)
    return {path: found[path] for path in sorted(found) if found[path]["type"] != "directory"}


def _walk(pattern: Path) -> Iterator[Path]:
    """Libraries pass over linked or locked folders without a word, or follow links in circles.

    A folder is read once, by the way with the fewest links.
    """
    root, *parts = (pattern / "*" if pattern.name == "**" else pattern).parts
    waiting, seen = [(0, Path(root), 0)], set()
    while waiting:
        links, path, done = heappop(waiting)
        if path.is_dir() and (place := (path.resolve(), done)) not in seen:
            seen.add(place)
            is_any_depth = parts[done] == "**"
            if is_any_depth:
                heappush(waiting, (links, path, done + 1))
            for child in _children(path, parts[done]):
                if done + 1 < len(parts):
                    step = not is_any_depth
                    heappush(waiting, (links + child.is_symlink(), child, done + step))
                elif not child.is_dir():
                    yield child


def _children(folder: Path, part: str) -> list[Path]:
    if not has_magic(part):
        return [folder / part] if (folder / part).exists() else []
    return [
        child
        for child in folder.iterdir()
        if fnmatchcase(child.name, part)
        and (part.startswith(".") or not child.name.startswith((".", "lost+found")))
    ]
