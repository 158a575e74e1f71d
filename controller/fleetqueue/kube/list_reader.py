"""Parses a list as it arrives, so that neither memory nor any pause grows with its length."""

import codecs
import io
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
        self._head, self._unread = "", io.StringIO()
        self._enough = 0

    def feed(self, chunk: bytes) -> list[Json]:
        """Returns some of the items that are complete."""
        self._unread.write(self._decode(chunk))
        if self._unread.tell() < self._enough:
            return []
        text, at, items = self._unread.getvalue(), 0, []
        if not self._head and (start := _START.search(text)):
            self._head, at = text[: start.end()], start.end()
        while self._head and (gap := _SEPARATOR.match(text, at)):
            at = gap.end()
            try:
                item, at = _next_value(text, at)
            except json.JSONDecodeError:
                break  # the item is not complete yet, or the items have ended
            items.append(item)
        # A large item is tried again only when it has doubled, not for each of its chunks.
        self._unread = io.StringIO()
        self._enough = 2 * self._unread.write(text[at:])
        return items

    def rest(self) -> bytes:
        """The answer without the items that `feed` gave. It is valid only if all of it was."""
        return (self._head + self._unread.getvalue()).encode()
