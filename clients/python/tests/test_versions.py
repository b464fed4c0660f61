"""What decides the range of psycopg.  PSYCOPG=3.2.6 clients/python/test tries one."""

import pytest
from helpers import output_of_program


@pytest.mark.slow
@pytest.mark.parametrize("listener", ["reader", "handler"])
def test_notifications_leave_no_memory_behind(server, name, listener):
    source = """
        import asyncio, sys
        from pathlib import Path
        import psycopg
        from pg_streams import StreamReader

        NOTIFY = "SELECT pg_notify('streams', n || repeat('x', 7000))"
        NOTIFY += " FROM generate_series(1, 20) n"

        async def flood(reader, conn, rounds):
            for _ in range(rounds):
                # They arrive during the reader's query, and then while it sleeps.
                conn.execute(NOTIFY)
                await reader.follow(sys.argv[2]).peek()
                conn.execute(NOTIFY)
                await asyncio.sleep(0.002)
            return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

        async def main():
            with psycopg.connect(sys.argv[1], autocommit=True) as conn:
                if sys.argv[3] == "handler":
                    conn.add_notify_handler(lambda notify: None)
                    conn.execute("LISTEN streams")
                async with StreamReader(sys.argv[1]) as reader:
                    before = await flood(reader, conn, 20)
                    print(await flood(reader, conn, 100) - before)

        asyncio.run(main())
    """
    growth = output_of_program(source, server.conninfo, name, listener)
    assert int(growth) < 4_000_000  # of 28 MB
