"""Parses a list as it arrives, so that neither memory nor any pause grows with its length."""

import codecs
import json
import re

import orjson

from fleetqueue.api.objects import Json

_START = re.compile(r'"items"\s*:\s*\[')
_SEPARATOR = re.compile(r"[\s,]*")
# orjson cannot stop after one value. It reads integers here, since it cannot write those that
# Python would make of more than 64 bits.
_next_value = json.JSONDecoder(parse_int=orjson.loads).raw_decode


class ListReader:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._head = self._unread = ""

    def feed(self, chunk: bytes) -> list[Json]:
        """Returns the items that this chunk completes."""
        text, at, items = self._unread + self._decode(chunk), 0, []
        if not self._head and (start := _START.search(text)):
            self._head, at = text[: start.end()], start.end()
        while self._head and (gap := _SEPARATOR.match(text, at)):
            try:
                item, at = _next_value(text, gap.end())
            except json.JSONDecodeError:
                break  # the item is not complete yet, or the items have ended
            items.append(item)
        self._unread = text[at:]
        return items

    def rest(self) -> bytes:
        """The answer without its items. It is valid JSON only if all of the answer was."""
        return (self._head + self._unread).encode()
