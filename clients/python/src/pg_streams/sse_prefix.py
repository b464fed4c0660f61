"""All streams under a prefix as Server-Sent Events.

An event's id is its feed_seq.  While the follower is catching up, the id also has
the head that it first saw, so that a browser which resumes there goes on with
whatever is kept.
"""

import re
from base64 import b64encode
from typing import Any

from .errors import StreamError, log
from .follower import Follower
from .rows import FEED_SEQ, Row
from .sse import COMMENT, Events, start_event, to_json

EVENT_ID = re.compile(r"([0-9]{1,18})(?::([0-9]{1,18}))?")


def _data(row: Row) -> str:
    stream, seq, data, binary, end_status, _, _, _, kind = row[:9]
    fields: dict[str, object] = {"stream": stream, "seq": seq}
    if kind != "entry":
        fields[kind] = True
    elif binary is not None:
        fields["bytes"] = b64encode(binary).decode()
    elif end_status is not None:
        fields["end"] = end_status
    else:
        fields["data"] = data
    return to_json(fields)


class PrefixEvents(Events):
    _sent = 0  # the feed_seq that the browser has as its position

    def _new_follower(self) -> Follower[Any] | None:
        route, follow = self._route, self._client.follow
        try:
            follower = follow(prefix=route.name, after=route.after)
        except TypeError:
            # Text and lists often come straight from a query string.
            if not isinstance(route.after, (str, list)):
                raise
            self.status = 400
            return None
        if self._last_event_id:
            parts = EVENT_ID.fullmatch(self._last_event_id)
            if not parts or (parts[2] and int(parts[2]) <= int(parts[1])):
                self.status = 400
                return None
            follower = follow(prefix=route.name, after=int(parts[1]))
            follower._cursor.head = int(parts[2] or 0)
        self._cursor = follower._cursor
        return follower

    def _refuse(self, error: StreamError) -> None:
        if error.code != "42704":
            return super()._refuse(error)
        self.status = 404
        log.error("%s", error)  # which says how to make a feed

    async def _look(self, follower: Follower[Any]) -> bool:
        await follower.peek()
        position = self._id(follower.start_seq)
        self._start = self._route.retry_field + start_event(position, True)
        return True

    def _events(self, rows: list[Row]) -> str:
        return "".join(
            [f"id: {self._id(row[FEED_SEQ])}\ndata: {_data(row)}\n\n" for row in rows]
        )

    def _keep_alive(self) -> str:
        """Pass the cursor on if it has moved, so that the browser's stays fresh too."""
        after = self._cursor.position.after or 0
        if self._start and not self._cursor.entries and after > self._sent:
            return start_event(self._id(after), True)
        return COMMENT

    def _id(self, feed_seq: int) -> str:
        """Return the id of an event that is being sent."""
        self._sent, head = feed_seq, self._cursor.head
        return f"{feed_seq}:{head}" if feed_seq < head else str(feed_seq)
