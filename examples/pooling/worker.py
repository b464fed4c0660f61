"""worker.py CONNINFO: record each entry of the stream "orders" exactly once.

Run as many as you like.  Nothing here outlives a transaction on the server, so
it works through a transaction-mode pool.  Expects this table:

    CREATE TABLE shipments (seq bigint, item text);
"""

import sys

import psycopg

CONSUME = """
    SELECT seq, data, end_status
    FROM stream_consume('shipping', 'orders', max_entries => 100, wait => '2 s')
"""

# prepare_threshold=None: a prepared statement would stay on one server connection.
with psycopg.connect(sys.argv[1], autocommit=True, prepare_threshold=None) as conn:
    while True:
        with conn.transaction():
            for seq, item, end_status in conn.execute(CONSUME):
                if end_status is None:
                    conn.execute("INSERT INTO shipments VALUES (%s, %s)", [seq, item])
