"""Runs every file of clients/scenarios on the async client and on the blocking one."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from conftest import NEVER
from psycopg.conninfo import make_conninfo
from relay import Relay
from scenario_clients import AsyncDriver, BlockingDriver
from scenario_values import Scope, matches, snake

from pg_streams import GiveUp, PauseGroup, RetryLater

DRIVERS = {"async": AsyncDriver, "blocking": BlockingDriver}
ERRORS = {kind.__name__: kind for kind in (GiveUp, PauseGroup, RetryLater)}
ERRORS["Error"] = Exception
PATIENCE = 20

# The key that names each kind of step, and the others that it may have.
STEPS = {
    "call": "on args options handler",
    "take": "on",
    "sql": "params on",
    "stored": "",
    "client": "options connection via",
    "relay": "args",
    "get": "options headers on",
    "value": "",
    "await": "",
    "each": "steps",
    "if": "is steps",
    "record": "in",
    "open": "",
    "wait": "",
    "sleep": "",
    "block": "",
    "throw": "args",
}
COMMON = {"returns", "throws", "eventually", "save", "start"}


def scenarios():
    for file in sorted((Path(__file__).parents[2] / "scenarios").glob("*.json")):
        for title, scenario in json.loads(file.read_text()).items():
            if isinstance(scenario, list):
                scenario = {"steps": scenario}
            assert scenario.keys() <= {"steps", "slow", "only", "why"}
            marks = [pytest.mark.slow] if scenario.get("slow") else []
            for kind in DRIVERS:
                if kind in scenario.get("only", DRIVERS):
                    name = f"{file.stem}: {title}, {kind}"
                    yield pytest.param(scenario["steps"], kind, id=name, marks=marks)


def brief(value):
    return repr(value)[:600]


class Unmet(BaseException):
    """An expectation has failed.  No "throws" and no client may swallow that."""


class Scenario:
    def __init__(self, driver, server, pooler, stack):
        self.driver, self.server, self.pooler = driver, server, pooler
        self.stack = stack
        self.scope = Scope({"seen": []}, {})
        self.gates = defaultdict(asyncio.Event)
        self.started = defaultdict(list)
        self.unmet_in_handlers = []
        self.relay = None
        self.admin = None

    async def play(self, steps):
        await self.step({"client": "streams"}, self.scope)
        try:
            await self.run(steps, self.scope)
        finally:
            for tasks in self.started.values():
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            assert not self.unmet_in_handlers

    async def run(self, steps, scope):
        for step in steps:
            if "start" in step:
                task = asyncio.create_task(self.step(step, scope))
                self.started[step["start"]].append(task)
                await asyncio.sleep(0)  # it reads its variables now
            else:
                await self.step(step, scope)

    async def step(self, step, scope):
        [kind] = step.keys() & STEPS
        assert step.keys() <= {kind, *STEPS[kind].split(), *COMMON}, step
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                result = await self.meet(kind, step, scope)
                break
            except Unmet:
                if not step.get("eventually") or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.01)
        if "save" in step:
            scope.shared[step["save"]] = result
        return result

    async def meet(self, kind, step, scope):
        """Do the step once, and check what it is expected to give."""
        try:
            result = await getattr(self, f"do_{kind}")(step, scope)
        except Exception as error:
            if "throws" not in step or isinstance(error, AssertionError):
                raise
            if not matches(error, scope.value(step["throws"])):
                raise Unmet(f"{brief(step)} raised {error!r}") from error
            return error
        if "throws" in step or (
            "returns" in step and not matches(result, scope.value(step["returns"]))
        ):
            raise Unmet(f"{brief(step)} gave {brief(result)}")
        return result

    def options(self, step, scope):
        given = scope.value(step.get("options", {}))
        return {snake(name): value for name, value in given.items()}

    def body(self, steps, scope, variables):
        """Make the function of work(), or the block of produce()."""

        async def body(*arguments):
            try:
                await self.run(steps, scope.inner(**variables(*arguments)))
            except (Unmet, AssertionError) as error:
                self.unmet_in_handlers.append(error)
                raise

        return body

    async def do_call(self, step, scope):
        driver, method = self.driver, snake(scope.value(step["call"]))
        target = scope.get(step.get("on", "streams"))
        args, options = scope.value(step.get("args", [])), self.options(step, scope)
        handler = step.get("handler")
        if method == "ready":
            return await driver.ready(target)
        if method == "produce":
            body = self.body(handler, scope, lambda out: {"out": out})
            return await driver.produce(target, args, options, body)
        if method == "follow" and args[1:] and isinstance(args[1], dict):
            options |= args.pop(1)
        if method == "follow" and args and isinstance(args[0], dict):
            options |= dict(zip(["after"], args[1:])) | args[0]
            args = []
        if isinstance(handler, list):

            def variables(entry, context):
                return {"entry": entry, "tx": context.tx, "signal": context.signal}

            args.append(driver.handler(self.body(handler, scope, variables)))
        elif "handler" in step:
            args.append(scope.value(handler))
        function = getattr(target, "wait" if method == "done" else method)
        return await driver.call(function, *args, **options)

    async def do_take(self, step, scope):
        count = None if step["take"] == "all" else scope.value(step["take"])
        return await self.driver.take(scope.get(step["on"]), count)

    async def connect(self, driver):
        conn = await driver.call(driver.connect, self.server.conninfo, autocommit=True)
        self.stack.push_async_callback(driver.call, conn.close)
        return conn

    async def query(self, query, params):
        driver = AsyncDriver()
        self.admin = self.admin or await self.connect(driver)
        if self.admin.lock.locked():  # by a step that was started
            return await driver.sql(await self.connect(driver), query, params)
        return await driver.sql(self.admin, query, params)

    async def do_sql(self, step, scope):
        query, params = scope.value(step["sql"]), scope.value(step.get("params"))
        if name := step.get("on"):
            if name not in scope:
                scope.shared[name] = await self.connect(self.driver)
            rows = await self.driver.sql(scope.get(name), query, params)
        else:
            rows = await self.query(query, params)
        return list(map(list, rows))

    async def do_stored(self, step, scope):
        query = "SELECT data, bytes, end_status FROM stream_read($1, NULL, 1000000)"
        rows = await self.query(query, [scope.value(step["stored"])])
        return [next(value for value in row if value is not None) for row in rows]

    async def do_client(self, step, scope):
        conninfo = self.server.conninfo
        if step.get("via") == "pooler":
            conninfo = self.pooler()
        elif "via" in step:
            self.relay = self.relay or self.stack.enter_context(Relay(self.server))
            conninfo = self.relay.conninfo
        changes = scope.value(step.get("connection", {}))
        if "database" in changes:
            changes["dbname"] = changes.pop("database")
        options = {"poll": NEVER, **self.options(step, scope)}
        client = self.driver.client(make_conninfo(conninfo, **changes), **options)
        self.stack.push_async_callback(self.driver.call, client.close, 1)
        scope.shared[step["client"]] = client

    async def do_relay(self, step, scope):
        match step["relay"], scope.value(step.get("args", [])):
            case "loseReplyTo", [text]:
                self.relay.lose_reply_to = text.encode()
            case "throttle", [rate]:
                self.relay.bytes_per_second = rate
            case "count", [text]:
                return self.relay.sent.count(text.encode())
            case action, []:
                {"cut": self.relay.cut, "freeze": self.relay.freeze}[action]()
            case _:
                raise AssertionError(step)

    async def do_get(self, step, scope):
        client = scope.get(step.get("on", "streams"))
        options = self.options(step, scope)
        if isinstance(options.get("after"), dict):
            options |= options.pop("after")
        what = scope.value(step["get"])
        if isinstance(what, dict):
            app = client.sse(**what, **options)
        else:
            app = client.sse(what, **options)
        response = await self.driver.get(app, scope.value(step.get("headers", {})))
        self.stack.push_async_callback(response.close)
        return response

    async def do_value(self, step, scope):
        return scope.value(step["value"])

    async def do_await(self, step, scope):
        tasks = self.started[step["await"]]
        results = [await task for task in tasks]
        tasks.clear()
        return results[0] if len(results) == 1 else results

    async def do_each(self, step, scope):
        items = scope.value(step["each"])
        for item in range(items) if isinstance(items, int) else items:
            await self.run(step["steps"], scope.inner(it=item))

    async def do_if(self, step, scope):
        if matches(scope.value(step["if"]), scope.value(step["is"])):
            await self.run(step["steps"], scope)

    async def do_record(self, step, scope):
        seen = scope.shared.setdefault(step.get("in", "seen"), [])
        seen.append(scope.value(step["record"]))

    async def do_open(self, step, scope):
        self.gates[scope.value(step["open"])].set()

    async def do_wait(self, step, scope):
        gate = scope.value(step["wait"])
        if isinstance(gate, str):
            await self.gates[gate].wait()
        else:
            while not gate.is_set():
                await asyncio.sleep(0.005)

    async def do_sleep(self, step, scope):
        await asyncio.sleep(step["sleep"] / 1000)

    async def do_block(self, step, scope):
        time.sleep(step["block"] / 1000)

    async def do_throw(self, step, scope):
        raise ERRORS[step["throw"]](*scope.value(step.get("args", [])))


@pytest.mark.parametrize("steps, kind", list(scenarios()))
async def test_scenario(server, request, steps, kind):
    driver = DRIVERS[kind]()
    async with AsyncExitStack() as stack:
        stack.callback(driver.close)
        scenario = Scenario(
            driver, server, lambda: request.getfixturevalue("pooler"), stack
        )
        try:
            await scenario.play(steps)
        except Unmet as unmet:
            raise AssertionError(str(unmet)) from unmet.__cause__
