"""The fog paper's flat: 35 plugs that report every 10 s, and 17 switches every 30 s."""

import json
import time
from pathlib import Path

import numpy as np

FLOW = (Path(__file__).parents[1] / "examples/gateways/household.yaml").read_text()
PERIODS = [10] * 35 + [30] * 17
RATE = sum(1 / period for period in PERIODS)
EXPERIMENTS = {
    "E1": {"model": "least_squares", "place": "edge"},
    "E2": {"model": "forest", "place": "edge"},
    "E3": {"model": "least_squares", "place": "cloud"},
    "E4": {"model": "forest", "place": "cloud"},
}


class Household:
    def __init__(self, client):
        self.client, self.random, self.sent = client, np.random.default_rng(0), 0
        self.watts, self.kwh = self.random.uniform(0, 150, len(PERIODS)), self.random.uniform(0, 900, len(PERIODS))
        self.turns = [
            plug for second in range(30) for plug, period in enumerate(PERIODS) if (second + plug) % period == 0
        ]

    def publish(self, count, rate=RATE):
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(began + number / rate - time.monotonic(), 0))
            plug, self.sent = self.turns[self.sent % len(self.turns)], self.sent + 1
            self.watts[plug] = abs(self.watts[plug] + self.random.normal(0, 3))
            self.kwh[plug] += self.watts[plug] * PERIODS[plug] / 3.6e6
            reading = {
                "time": round(time.time(), 3),
                "watts": round(self.watts[plug], 1),
                "kwh": round(self.kwh[plug], 3),
            }
            sent = self.client.publish(f"plugs/plug-{plug}", json.dumps(reading), 1)
        sent.wait_for_publish(60)
