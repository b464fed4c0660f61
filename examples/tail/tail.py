"""Print a stream's text as it arrives: tail.py STREAM.  Connects by PG* variables."""

import sys

from pg_streams import Streams

with Streams() as streams:
    for entry in streams.follow(sys.argv[1]):
        if entry.end_status is None:
            print(entry.data or "", end="", flush=True)
        else:
            print(f" [{entry.end_status}]")
