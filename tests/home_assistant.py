"""Home Assistant with only its API, its recorder and MQTT, on loopback. Its own Python runs this, in its folder.

Its usual start would also set up discovery, analytics and the front end.
"""

import asyncio
import logging
import signal
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import AsyncMock

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import http
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers import recorder
from homeassistant.setup import async_setup_component

PARTS = ["homeassistant", "http", "api", "websocket_api", "recorder", "history", "sensor", "mqtt"]


async def main(port, broker_port):
    # It would ask the network for its own address, and fall back on listening everywhere.
    listening = http.config._DEFAULT_CONFIG | {"server_host": ["127.0.0.1"], "server_port": port}
    http.async_load_config, http.async_get_source_ip = AsyncMock(return_value=listening), AsyncMock(return_value="::1")
    http.server.DEFAULT_BIND = ["127.0.0.1"]

    hass, config = core.HomeAssistant(str(Path.cwd())), {"recorder": {"commit_interval": 1}}
    hass.config.skip_pip = True
    Path("configuration.yaml").touch()
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await bootstrap.async_load_base_functionality(hass)
    await async_process_ha_core_config(hass, {"time_zone": "UTC"})
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    recorder.async_initialize_recorder(hass)
    for part in PARTS:
        assert await async_setup_component(hass, part, config), part

    if not Path("token").exists():
        user = await hass.auth.async_create_user("tests", group_ids=["system-admin"])
        lasting = {"token_type": "long_lived_access_token", "access_token_expiration": timedelta(days=1)}
        token = await hass.auth.async_create_refresh_token(user, client_name="tests", **lasting)
        Path("token").write_text(hass.auth.async_create_access_token(token))
        unset = dict.fromkeys(["options", "subentries_data", "unique_id"]) | {"discovery_keys": {}}
        broker = {"broker": "127.0.0.1", "port": broker_port, "protocol": "5"}
        entry = {"domain": "mqtt", "title": "broker", "source": "user", "version": 2, "minor_version": 1}
        await hass.config_entries.async_add(config_entries.ConfigEntry(data=broker, **entry, **unset))
        assert hass.config_entries.async_loaded_entries("mqtt")

    stop = asyncio.Event()
    hass.loop.add_signal_handler(signal.SIGTERM, stop.set)
    await hass.async_start()
    await stop.wait()
    await hass.async_stop()


logging.basicConfig(level=logging.WARNING)
asyncio.run(main(*map(int, sys.argv[1:])))
