"""with_psycopg.py STREAM: listen, append each type, wake up, read."""

import sys

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

stream = sys.argv[1]

with psycopg.connect(autocommit=True) as listener, psycopg.connect() as conn:
    [(channel,)] = listener.execute("SELECT stream_channel(%s)", [stream])
    listener.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))

    conn.execute("SELECT stream_append(%s, %s)", [stream, "héllo"])
    conn.execute("SELECT stream_append(%s, %s)", [stream, Jsonb({"n": 1})])
    conn.execute("SELECT stream_append(%s, %s)", [stream, b"\x00\xff"])
    conn.execute("SELECT stream_append_batch(%s, %s)", [stream, ["a", "b"]])
    conn.execute("SELECT stream_append_batch(%s, %s)", [stream, [Jsonb({"n": 2})]])
    conn.execute("SELECT stream_append_batch(%s, %s)", [stream, [b"\x01", b"\x02"]])
    conn.commit()

    print("woken for", next(listener.notifies()).payload)
    read = "SELECT seq, data, bytes FROM stream_read(%s, after => %s)"
    for seq, data, binary in conn.execute(read, [stream, 0]):
        print(seq, f"text {data}" if binary is None else f"bytes {binary.hex()}")
