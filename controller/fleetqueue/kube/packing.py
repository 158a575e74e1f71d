"""An object as compact bytes. A large environment is kept once, for a job and its Workload."""

import hashlib
import zlib
from typing import Any
from weakref import WeakValueDictionary

import orjson

from fleetqueue.api.objects import Json

LARGE = 4096
_BLOCK = 8192
# A job and its Workload order the keys in these differently, and nothing depends on that order.
_SHARED_LISTS = ("env", "args", "command")
_GAP = b"\0"  # JSON has none of its own


class _Piece:
    __slots__ = ("__weakref__", "_blocks")

    def __init__(self, text: bytes) -> None:
        whole = zlib.compress(text, 1)
        # Small blocks fill the gaps that large buffers leave in the heap.
        self._blocks = tuple(whole[at : at + _BLOCK] for at in range(0, len(whole), _BLOCK))

    def text(self) -> bytes:
        return zlib.decompress(b"".join(self._blocks))


Packed = bytes | tuple[bytes | _Piece, ...]

_PIECES: WeakValueDictionary[bytes, _Piece] = WeakValueDictionary()


def pack(obj: Json) -> Packed:
    text = orjson.dumps(obj)
    pieces: list[_Piece] = []
    frame = _without_pieces(obj, "", pieces) if len(text) > LARGE else None
    if not pieces:
        return bytes(memoryview(text))  # orjson's buffer is larger than its content
    first, *others = orjson.dumps(frame).split(_GAP)
    return first, *(part for pair in zip(pieces, others, strict=True) for part in pair)


def unpack(packed: Packed) -> Json:
    if not isinstance(packed, bytes):
        packed = b"".join(part.text() if isinstance(part, _Piece) else part for part in packed)
    obj: Json = orjson.loads(packed)
    return obj


def _without_pieces(value: Any, name: str, pieces: list[_Piece]) -> Any:
    if len(orjson.dumps(value)) <= LARGE:
        return value
    if isinstance(value, dict):
        return {key: _without_pieces(each, key, pieces) for key, each in value.items()}
    if isinstance(value, list) and name not in _SHARED_LISTS:
        return [_without_pieces(each, "", pieces) for each in value]
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    digest = hashlib.sha256(text).digest()
    pieces.append(_PIECES.get(digest) or _PIECES.setdefault(digest, _Piece(text)))
    return orjson.Fragment(_GAP)
