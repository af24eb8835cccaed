"""The fog paper's four experiments, and a server with many agents. The benchmark `fog` times the same."""

import asyncio
import json

import crowd
import pytest
from gateways import Agent, listening
from household import EXPERIMENTS, FLOW, Household
from servers import eventually

from headwater.core.times import HOUR, wall_clock

pytestmark = [pytest.mark.fog, pytest.mark.integration]


def test_the_papers_experiments_give_the_same_forecasts_at_the_edge_and_by_way_of_the_cloud(user, line, broker):
    heard = {name: broker.listen(name) for name in EXPERIMENTS}
    with Agent(user, line, "pi"):
        for name, values in EXPERIMENTS.items():
            flow = FLOW.replace("topic: forecasts", f"topic: {name}")
            user.deploy(name.lower(), flow, site="pi", parameters=values | {"broker": broker.url})
        for name in EXPERIMENTS:
            listening(user, name.lower())
        Household(broker.client()).publish(200, rate=200)
        eventually(lambda: all(len(own) == 200 for own in heard.values()), 120, lambda: list(map(len, heard.values())))
    rows = {name: [json.loads(payload) for _, payload in own] for name, own in heard.items()}
    ends = {name: [(row["time"], row["day_end"], row["year_end"]) for row in own] for name, own in rows.items()}
    assert ends["E1"] == ends["E3"] != ends["E2"] == ends["E4"]
    assert all(own[-1]["day_end"] <= own[-1]["month_end"] and own[-1]["latency"] > 0 for own in rows.values())


def test_one_server_holds_500_agents_and_joins_their_rows(user):
    async def run():
        agents, start = await crowd.joined(user, 500), wall_clock() // HOUR * HOUR - 9 * HOUR
        await crowd.deployed(user, agents, crowd.flow())
        assert {own["state"] for own in await asyncio.to_thread(user.do, "GET", "agents")} == {"online"}
        for hour in range(3):
            await asyncio.gather(*(agent.send(start + hour * HOUR) for agent in agents))
        await asyncio.gather(*(agent.leave() for agent in agents))

    asyncio.run(run())
    assert user.rows("p/means", 500 * 4 * 3)["key"].n_unique() == 2000
    assert user.rows("p/sum", 3).select("load", "devices", "missing").rows() == [(2000, 2000, 0)] * 3
