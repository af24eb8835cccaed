"""The fog paper's experiments 1 to 4; an agent's memory; a link's bytes; and a server with 500 agents."""

import asyncio
import json
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import crowd
import numpy as np
import psutil
from gateways import Agent, Proxy, listening
from hosting import Headwater
from household import EXPERIMENTS, FLOW, RATE, Household
from measuring import finish, show
from servers import Mosquitto, eventually

from headwater.core.times import SECOND, wall_clock

LINE = 0.02  # seconds, each way
SECONDS = 40
BASE = Path(__file__).parents[1] / ".tools/base/bin/python"
BROKER = ("max_queued_messages 1000000", "set_tcp_nodelay true")
STEPS = [
    {"type": "resample", "every": "1m"},
    {"type": "window", "over": ["15m", "1h"]},
    {"type": "threshold", "column": "watts", "above": 140, "silence": "1h"},
    {"type": "combine", "per": "message"},
    {"type": "forecast", "target": "watts", "horizon": "1h"},
]


@contextmanager
def site(delay=0.0):
    with (
        Headwater(tls=True) as cloud,
        Proxy(cloud, delay) as line,
        Mosquitto(*BROKER) as broker,
        Agent(cloud.admin, line, "pi", python=BASE) as agent,
    ):
        yield cloud.admin, line, broker, agent


@contextmanager
def on_a_quarter_of_a_core(agent):
    """All its threads share one core, and are stopped for 75 ms of every 100."""
    done, before = threading.Event(), os.sched_getaffinity(0)

    def pin(cores):
        for thread in psutil.Process(agent.process.pid).threads():
            os.sched_setaffinity(thread.id, cores)

    def throttle():
        while not done.wait(0.025):
            agent.process.send_signal(signal.SIGSTOP)
            time.sleep(0.075)
            agent.process.send_signal(signal.SIGCONT)

    pin({min(before)})
    (thread := threading.Thread(target=throttle)).start()
    yield
    done.set()
    thread.join()
    pin(before)


def latencies(home, heard, rate=RATE, count=None):
    """In milliseconds."""
    heard.clear()
    home.publish(count := count or int(SECONDS * rate), rate)
    eventually(lambda: len(heard) == count, 120)
    return 1000 * np.array([json.loads(payload)["latency"] for _, payload in heard])


def experiments():
    with site(LINE) as (user, _, broker, agent):
        home, heard = Household(broker.client()), broker.listen("forecasts")
        for name, values in EXPERIMENTS.items():
            user.deploy(name.lower(), FLOW, site="pi", parameters=values | {"broker": broker.url})
            listening(user, name.lower())
            latencies(home, heard, 200, 3500)  # as many as the paper's quarter of an hour has
            time.sleep(12)  # for the compiler's process to end
            over = latencies(home, heard) - (2000 * LINE if (hybrid := values["place"] == "cloud") else 0)
            what = f"{name}, {values['model']}, {'hybrid, over the line' if hybrid else 'fog'}"
            show(f"{what}: median", np.median(over), "ms", **({"at_most": 30} if hybrid else {}))
            show(f"{what}: 95th percentile", np.percentile(over, 95), "ms")
            for factor in (1, 100) if name == "E2" else ():
                with on_a_quarter_of_a_core(agent):
                    first, *_, last = np.array_split(latencies(home, heard, factor * RATE), 4)
                show(f"E2 on a quarter core, {factor * RATE:.0f}/s: first quarter's median", np.median(first), "ms")
                show(
                    f"E2 on a quarter core, {factor * RATE:.0f}/s: last quarter's median",
                    np.median(last),
                    "ms",
                    at_most=200,
                )
            user.do("POST", f"runs/{name.lower()}/stop")
            time.sleep(2)


def plugs(broker):
    return {"plugs": {"type": "mqtt", "url": broker.url, "topic": "plugs/{key}", "lateness": "0s"}}


def memory():
    with site() as (user, _, broker, agent):
        for number in range(10):
            user.deploy(
                f"p{number}",
                {"sources": plugs(broker), "steps": {"s": {"input": "plugs", **STEPS[number % 5]}}},
                site="pi",
            )
        for number in range(10):
            listening(user, f"p{number}")
        home, process = Household(broker.client()), psutil.Process(agent.process.pid)
        for count, rate in ((1000, 50), (20_000, 500)):
            home.publish(count, rate)
            eventually(lambda: process.cpu_percent(2) < 30, 120)  # it has worked that off
            eventually(lambda: all(child.status() == "zombie" for child in process.children()), 120)
            before = sum(process.cpu_times()[:2])
            home.publish(int(SECONDS * RATE))
            assert all(own["stage"] == "running" and not own["problems"] for own in user.do("GET", "runs"))
            resident = process.memory_info().rss / 1e6
            show(f"an agent with ten pipelines, after a burst of {rate}/s", resident, "MB", at_most=250)
            show("its share of a core", 100 * (sum(process.cpu_times()[:2]) - before) / SECONDS, "%")
        peak = next(line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "VmHWM" in line)
        show("its peak", int(peak.split()[1]) * 1024 / 1e6, "MB")


def traffic():
    """Both ways, above TCP. The link has TLS and the agent's reports, and MQTT has neither."""
    with site() as (user, line, broker, _), Proxy(broker) as plain:
        home, steps = (
            Household(broker.client(port=plain.port)),
            {"s": {"type": "window", "input": "plugs", "over": "1h", "place": "cloud"}},
        )

        def ratio(rate, count, offline=False):
            before = np.array([plain.up + plain.down, line.up + line.down])
            line.cut() if offline else None
            home.publish(count, rate)
            line.mend()
            user.until("p", lambda now: now["steps"].get("s", {}).get("rows") == home.sent, 120)
            return (np.array([plain.up + plain.down, line.up + line.down]) - before) / count

        for settings, rate, count, offline in (
            ({}, 400, 400 * SECONDS, False),
            ({}, 2000, 20_000, True),
            ({}, 40, 40 * SECONDS, False),
            ({}, RATE, int(SECONDS * RATE), False),
            ({"send_every": "1m"}, RATE, int(180 * RATE), False),
        ):
            user.deploy("p", {"sources": plugs(broker), "steps": steps, **settings}, site="pi")
            listening(user, "p")
            ratio(400, 200)
            theirs, ours = ratio(rate, count, offline)
            what = "a backlog" if offline else f"{rate:.0f} rows/s, sent every {settings.get('send_every', '2s')}"
            show(f"{what}: bytes a row on the link", ours)
            show(f"{what}: of those in MQTT's {theirs:.0f}", ours / theirs, at_most=0.1)


async def many():
    with Headwater("--rate=2000", tls=True) as cloud:
        began = time.monotonic()
        agents = await crowd.joined(user := cloud.admin, 500)
        show("500 agents are invited, and have joined, in", time.monotonic() - began, "s")
        await crowd.deployed(user, agents, crowd.flow())
        start, processes = wall_clock() // SECOND * SECOND, [psutil.Process(cloud.process.pid), *cloud.children()]
        await asyncio.gather(*(agent.send(start) for agent in agents))
        await asyncio.sleep(20)

        async def keep_sending(number, agent):
            waits, began = [], time.monotonic() + 2 * number / len(agents)
            for turn in range(SECONDS // 2):
                await asyncio.sleep(began + 2 * turn - time.monotonic())
                waits.append(await agent.send(start + 2 * (turn + 1) * SECOND))
            return waits

        before, began = sum(sum(own.cpu_times()[:2]) for own in processes), time.monotonic()
        waits = await asyncio.gather(*(keep_sending(*own) for own in enumerate(agents)))
        used = sum(sum(own.cpu_times()[:2]) for own in processes) - before
        show("each sends a parcel every 2 s: the server's cores", used / (time.monotonic() - began))
        show("median wait for a receipt", 1000 * np.median(waits), "ms")
        show("99th percentile", 1000 * np.percentile(waits, 99), "ms", at_most=2000)
        show("the server with all its processes", sum(own.memory_info().rss for own in processes) / 1e6, "MB")
        await asyncio.to_thread(user.rows, "p/means", 500 * 4 * (SECONDS // 2 + 1))
        show("an update has reached all in", await crowd.deployed(user, agents, crowd.flow("2h")), "s")
        await asyncio.gather(*(agent.leave() for agent in agents))


PARTS = {"experiments": experiments, "memory": memory, "traffic": traffic, "many": lambda: asyncio.run(many())}
for name in [name for name in sys.argv[1:] if name in PARTS] or PARTS:
    PARTS[name]()
finish()
