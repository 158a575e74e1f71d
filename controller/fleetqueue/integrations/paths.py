"""Paths to the fields of an object, such as `spec.groups[0].template`.

A path is a tuple of keys and list indexes. It is text only in what users write and read.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

Path = tuple[str | int, ...]

_STEP = re.compile(r"\[(\d+)\]|([^.\[\]]+)")


@lru_cache(maxsize=1024)
def parse(text: str) -> Path:
    return tuple(key or int(index) for index, key in _STEP.findall(text))


def spelled(path: Path) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).removeprefix(".")


def pointer(path: Path) -> str:
    """Returns the path as a JSON patch names it."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def value_at(node: Any, path: Path) -> Any:
    """Returns None if a step is missing."""
    for step in path:
        if isinstance(step, int):
            node = node[step] if isinstance(node, list) and step < len(node) else None
        else:
            node = node.get(step) if isinstance(node, dict) else None
    return node


def matching(node: Any, pattern: Path) -> Iterator[Path]:
    """Yields the paths that exist and match. In a pattern, `*` matches any key or index."""
    if not pattern:
        yield ()
        return
    children = _children(node)
    for step in children if pattern[0] == "*" else children.keys() & pattern[:1]:
        yield from ((step, *rest) for rest in matching(children[step], pattern[1:]))


def first_difference(old: Any, new: Any) -> Path:
    """Returns the path to the first field in which two values differ."""
    same_length = isinstance(old, list) and isinstance(new, list) and len(old) == len(new)
    if same_length or (isinstance(old, dict) and isinstance(new, dict)):
        before, after = _children(old), _children(new)
        for step in before | after:
            if before.get(step) != after.get(step):
                return step, *first_difference(before.get(step), after.get(step))
    return ()


def _children(node: Any) -> dict[str | int, Any]:
    if isinstance(node, list):
        return dict(enumerate(node))
    return node if isinstance(node, dict) else {}
