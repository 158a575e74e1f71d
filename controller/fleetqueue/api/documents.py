"""Reading the YAML that people write, with errors that say where and never quote a value."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from fleetqueue.api.objects import Json

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
# Text from a web page has these. YAML takes them for letters, so they end up in keys and values.
_BLANK = r"[\xa0\u2000-\u200b\u202f\u3000]"
_MEANT_AS_SPACE = re.compile(rf"^-?{_BLANK}|^[\w./-]+:{_BLANK}|{_BLANK}$")

M = TypeVar("M", bound=BaseModel)


class BadDocument(ValueError):
    """One line that names the place, the cause and the remedy."""


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML would keep the last of two equal keys, and so silently drop a setting.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise BadDocument(f"line {line} repeats an earlier key; keep only one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except BadDocument:
            raise
        except (ValueError, LookupError, AttributeError):
            # PyYAML's own error for a value that its tag does not fit would quote that value.
            line = node.start_mark.line + 1
            raise BadDocument(f"line {line} has an impossible date or number; quote it") from None


def read_mapping(data: bytes) -> Json:
    """Read a file that holds one YAML or JSON mapping."""
    if len(data) > MAX_BYTES:
        raise BadDocument("it is larger than 1 MiB; remove what is not needed")
    documents = read_all(data)
    if len(documents) > 1:
        raise BadDocument(f"it holds {len(documents)} YAML documents; keep only one")
    if documents and not isinstance(documents[0], dict):
        raise BadDocument("it is not a YAML mapping; write it as 'key: value' lines")
    return documents[0] if documents else {}


def read_all(data: bytes) -> list[Any]:
    """Read every document that is not empty. libyaml itself decodes UTF-8 and UTF-16."""
    try:
        _check_events(data)
        return [doc for doc in yaml.load_all(data, _Loader) if doc is not None]
    except BadDocument:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        line = b"".join(data.splitlines()[mark.line : mark.line + 1]) if mark else b""
        unseen = _unseen(line.decode(errors="replace"))
        remedy = f"that line {unseen}" if unseen else "check quotes, and indent with spaces"
        raise BadDocument(f"it is not valid YAML{place}; {remedy}") from None
    except RecursionError:
        raise BadDocument("its aliases or merge keys nest too deeply; write them out") from None
    except (yaml.YAMLError, ValueError):
        raise BadDocument("it is not YAML text; save it as UTF-8") from None


def _unseen(text: str) -> str | None:
    """Names a character that looks like a space, or like nothing."""
    if not (found := re.search(rf"\t|{_BLANK}", text)):
        return None
    name = "tab" if found[0] == "\t" else unicodedata.name(found[0]).lower()
    return f"has a {name} (U+{ord(found[0]):04X}); use ordinary spaces only"


def _check_events(data: bytes) -> None:
    """Building the document recurses in C, where too deep a one would end the process."""
    depth = 0
    try:
        for event in yaml.parse(data, _Loader):
            plain = event.value if isinstance(event, yaml.ScalarEvent) and not event.style else ""
            if event.start_mark and (found := _MEANT_AS_SPACE.search(plain)):
                raise BadDocument(f"line {event.start_mark.line + 1} {_unseen(found[0])}")
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                mark = event.start_mark
                break
        else:
            return
    except yaml.MarkedYAMLError as error:
        if "nesting depth" not in str(error.problem):  # libyaml reads ahead, and has a limit too
            raise
        mark = error.problem_mark
    line = mark.line + 1 if mark else 1
    raise BadDocument(f"line {line} is nested over {MAX_DEPTH} deep; check its brackets")


def validate(model: type[M], document: Json) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] in ("extra_forbidden", "invalid_key"):
            allowed = ", ".join(_keys_at(model, fault["loc"][:-1])) or "none"
            path = field_path(fault["loc"])
            raise BadDocument(f"{path}: unknown key; allowed here: {allowed}") from None
        raise BadDocument(first_fault(error)) from None


def _keys_at(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    for step in (step for step in location if isinstance(step, str)):
        annotation = next(f.annotation for f in model.model_fields.values() if f.alias == step)
        model = (get_args(annotation) or (annotation,))[0]
    return sorted(str(field.alias) for field in model.model_fields.values())


def field_path(location: Iterable[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")


def first_fault(error: ValidationError, *root: str) -> str:
    """A pydantic error as `path: cause`."""
    fault = error.errors(include_input=False)[0]
    path = field_path((*root, *fault["loc"]))
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        cause = "Input should be a mapping"
    # A validator of a whole model starts its message with the path below that model.
    separator = "" if cause.startswith(".") else ": "
    return f"{path}{separator}{cause}" if path else cause.removeprefix(".")
