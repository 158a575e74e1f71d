"""Kubernetes' rules for the keys and values of labels, which resource names follow too."""

import re
from collections.abc import Iterator

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")
_PLAIN = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def key_faults(path: str, key: str) -> Iterator[str]:
    if not _KEY.fullmatch(key):
        yield f"{path}: {key[:80]!r} must be an optional DOMAIN/ and {_PLAIN}"


def value_faults(path: str, value: object) -> Iterator[str]:
    if not (isinstance(value, str) and _VALUE.fullmatch(value)):
        yield f"{path}: {str(value)[:80]!r} must be text of {_PLAIN}"


def faults(path: str, labels: object) -> Iterator[str]:
    for key, value in labels.items() if isinstance(labels, dict) else ():
        yield from key_faults(path, key)
        yield from value_faults(f"{path}[{key}]", value)


def annotation_faults(path: str, annotations: object) -> Iterator[str]:
    for key in annotations if isinstance(annotations, dict) else ():
        yield from key_faults(path, key.lower())
