"""Home Assistant's core with its MQTT integration, which is set up as its own form would do it.

Usage: home_assistant.py FOLDER HOST PORT USER PASSWORD

It prints each entity's new state. A line on standard input names a switch to turn on.
"""

import asyncio
import logging
import sys

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component


async def main(folder: str, host: str, port: str, user: str, password: str) -> None:
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    settings = {"http": {"server_host": host, "server_port": int(port) + 3}}
    for component in ["homeassistant", "http"]:
        if not await async_setup_component(hass, component, settings):
            sys.exit(f"cannot set up {component}")

    async def show(event: core.Event) -> None:
        if state := event.data["new_state"]:
            print(f"state {state.entity_id} {state.state}", flush=True)

    hass.bus.async_listen("state_changed", show)
    if hass.config_entries.async_entries("mqtt"):
        await async_setup_component(hass, "mqtt", {})
    else:
        form = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
        answers = {"broker": host, "port": int(port), "username": user, "password": password}
        result = await hass.config_entries.flow.async_configure(form["flow_id"], answers)
        if result["type"] != "create_entry":
            sys.exit(f"the form was refused: {result.get('errors')}")
    await hass.async_start()
    print("started", flush=True)
    while switch := (await asyncio.to_thread(sys.stdin.readline)).strip():
        await hass.services.async_call("switch", "turn_on", {"entity_id": switch})
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
