"""Fifty kills at random moments, with restarts of the broker and a dead sink. A broken promise raises."""

from pathlib import Path
from tempfile import TemporaryDirectory

from chaos import under_fire
from measuring import finish, show
from servers import Kafka

with Kafka() as kafka:
    for name, broker in {"MQTT": None, "Kafka": kafka}.items():
        for arrived in (False, True):
            with TemporaryDirectory() as folder:
                counts = under_fire(Path(folder), broker, kills=50, arrived=arrived, seed=1 + arrived)
            show(f"{name}{', with arrived' * arrived}: readings, each stored once", counts["readings"])
            show(f"{name}{', with arrived' * arrived}: rows equal to the log's replay", counts["verified"], at_least=1)
finish()
