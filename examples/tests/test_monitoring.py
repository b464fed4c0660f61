"""The exporter's queries under a real exporter, and the alerts on what it reports."""

import json
import re
import socket
import urllib.request
from contextlib import contextmanager, suppress

import psycopg
from support import EXAMPLES, eventually, output_of, running

FOLDER = EXAMPLES / "monitoring"
ALERTS = set(re.findall(r"alert: (\w+)", (FOLDER / "alerts.yaml").read_text()))


@contextmanager
def exporter(conninfo):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "127.0.0.1:%d" % probe.getsockname()[1]

    def scrape():
        with suppress(ConnectionError, urllib.error.URLError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            text = direct.open(f"http://{address}/metrics").read().decode()
            assert re.search(r"^pg_exporter_last_scrape_error 0", text, re.M)
            found = re.findall(r"^(streams_\w+)\{.*\} (\S+)$", text, re.M)
            return {name: float(value) for name, value in found}

    with running(
        "/usr/bin/prometheus-postgres-exporter",
        f"--web.listen-address={address}",
        f"--extend.query-path={FOLDER / 'queries.yaml'}",
        "--disable-default-metrics",
        "--disable-settings-metrics",
        env={"DATA_SOURCE_NAME": f"{conninfo} sslmode=disable"},
    ):
        yield lambda: eventually(scrape)


def expect_alerts(expected, metrics, minutes, folder):
    """Have promtool check the rules, once the trouble has lasted that long."""

    def values(name, value):
        ages = re.search("(lag|(blocker|pause)_age|overdue|pending)_seconds", name)
        return f"{min(value, 1e9)}+{60 if ages and value else 0}x{minutes}"

    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    test = {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": values(name, value)}
            for name, value in metrics.items()
        ],
        "promql_expr_test": [
            {
                "expr": firing,
                "eval_time": f"{minutes}m",
                "exp_samples": [
                    {"labels": f'{{alertname="{name}"}}', "value": 1}
                    for name in expected
                ],
            }
        ],
    }
    rules = [str(FOLDER / "alerts.yaml")]
    (folder / "test.json").write_text(
        json.dumps({"rule_files": rules, "tests": [test]})
    )
    output_of("promtool", "test", "rules", folder / "test.json")


def test_each_alert_links_to_the_section_that_lists_it():
    rules = (FOLDER / "alerts.yaml").read_text().split("- alert: ")[1:]
    runbook = (EXAMPLES.parent / "docs" / "runbook.md").read_text()
    listed = {
        alert: f"docs/runbook.md{anchor}"
        for anchor, alerts in re.findall(r"^\| \[.*\]\((#.*)\) \|(.*)", runbook, re.M)
        for alert in re.findall(r"`(\w+)`", alerts)
    }
    linked = {rule.split()[0]: re.search(r"runbook: (.*)", rule)[1] for rule in rules}

    assert linked == listed


def test_a_monitoring_role_sees_each_trouble_and_is_alerted(server, tmp_path):
    server.crash()
    # Only the launcher gets a slot, so notifications and retention fall behind.
    troubled = server.copy(
        "max_worker_processes=1", "max_logical_replication_workers=0"
    )
    server.start()

    with troubled as db:
        db.rows("CREATE DATABASE watched")
        db.rows("CREATE ROLE exporter LOGIN IN ROLE pg_monitor")
        db.conninfo = db.conninfo.replace("dbname=postgres", "dbname=watched")
        db.rows("CREATE EXTENSION streams")

        with exporter(db.conninfo.replace("user=postgres", "user=exporter")) as scrape:
            expect_alerts([], scrape(), 45, tmp_path)

            db.rows("SELECT stream_create_group('ship', 'order/', max_attempts => 1)")
            db.append("order/1", "poison")
            db.rows("SELECT stream_fail(claim, stream, seq) FROM stream_claim('ship')")
            db.append("order/2", "a", "b")
            db.rows("SELECT stream_seek('audit', 'order/2', 0)")
            db.rows("SELECT stream_create_feed('order/')")
            db.rows("SELECT stream_seek_feed('totals', 'order/', NULL)")
            db.rows("SELECT stream_create('expired', ttl => '1 ms')")
            db.rows("SELECT stream_schedule('reminder', 'late', now())")
            db.rows("SELECT stream_pause_group('ship')")
            with psycopg.connect(db.conninfo) as blocker:
                blocker.execute("SELECT stream_append('order/2', 'open')")
                eventually(lambda: scrape()["streams_notifier_error_age_seconds"] < 60)
                metrics = scrape()

    assert metrics["streams_group_lag_entries"] == 3
    assert metrics["streams_group_parked_streams"] == 1
    assert metrics["streams_group_ready_streams"] == 1
    assert metrics["streams_consumer_lag_entries"] == 2
    assert metrics["streams_retention_overdue_streams"] >= 1
    assert metrics["streams_schedule_overdue_entries"] == 1
    assert 0 < metrics["streams_group_lag_seconds"] < 60
    assert 0 < metrics["streams_feed_consumer_lag_seconds"] < 60
    expect_alerts(ALERTS - {"StreamsPauseForgotten"}, metrics, 15, tmp_path)
    expect_alerts(ALERTS, metrics, 45, tmp_path)
