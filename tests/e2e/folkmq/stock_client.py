"""Drives a broker with FolkMQ's own Python client. Usage: stock_client.py SCENARIO URL"""

import asyncio
import os
import sys
import time
import traceback
from datetime import datetime

from folkmq.client.MqMessage import MqMessage
from folkmq.exception.FolkmqException import FolkmqException
from folkmq.FolkMQ import FolkMQ


async def join(client, topic, group, auto_ack=True, handler=None):
    inbox = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def receive(message):
        loop.call_soon_threadsafe(inbox.put_nowait, message)
        if handler:
            handler(message)

    await client.subscribe(topic, group, auto_ack, receive)
    return inbox


def in_ms(millis):
    return int(time.time() * 1000) + millis


async def refused(request, reason):
    try:
        await request
    except FolkmqException as error:
        assert reason in str(error), error
    else:
        raise AssertionError(f"not refused: {reason}")


async def model(client):
    inbox = await join(client, "orders", "billing")
    first = MqMessage("一", "k1").tag("rush")
    # This client's own attr() raises an error, and it reads the map's keys as the pairs.
    first.get_attr_map()["site", "north"] = None
    await client.publish("orders", first)
    message = await inbox.get()
    assert message.get_body_as_string() == "一"
    assert (message.get_key(), message.get_tag()) == ("k1", "rush")
    assert (message.get_attr("site"), message.get_times(), message.get_qos()) == ("north", 0, 1)
    await client.publish("orders", MqMessage(b"\x00\n\xff").qos(0))
    message = await inbox.get()
    assert (message.get_body(), message.get_qos()) == (b"\x00\n\xff", 0)

    def fail_twice(message):
        if message.get_times() < 2:
            raise ValueError("not yet")

    flaky = await join(client, "flaky", "billing", handler=fail_twice)
    await client.publish("flaky", MqMessage("again"))
    assert [(await flaky.get()).get_times() for _ in range(3)] == [0, 1, 2]

    manual = await join(client, "manual", "billing", auto_ack=False)
    await client.publish("manual", MqMessage("by hand"))
    (await manual.get()).acknowledge(False)
    message = await manual.get()
    assert message.get_times() == 1
    message.acknowledge(True)

    # An unsubscribed group keeps collecting, except messages that expire or are withdrawn.
    await client.unsubscribe("orders", "billing")
    await client.publish("orders", MqMessage("expired").expiration(in_ms(-1)))
    await client.publish("orders", MqMessage("withdrawn", "k2"))
    await client.publish("orders", MqMessage("cancelled", "k3").scheduled(in_ms(300)))
    await client.unpublish("orders", "k2")
    await client.unpublish("orders", "k3")
    await client.publish("orders", MqMessage("kept"))
    due = in_ms(600)
    await client.publish("orders", MqMessage("scheduled").scheduled(due))
    inbox = await join(client, "orders", "billing")
    assert [(await inbox.get()).get_body_as_string() for _ in range(2)] == ["kept", "scheduled"]
    assert in_ms(0) >= due

    await refused(client.publish("orders", MqMessage("x").sequence(True, "a")), "ordered")
    await refused(client.publish("orders", MqMessage("x").broadcast(True)), "broadcast")
    await refused(client.publish("orders", MqMessage("x").scheduled(datetime.now())), "1970")
    assert inbox.empty()


async def fragments(client):
    inbox = await join(client, "photos", "archive")
    body = bytes(range(256)) * 20_000
    await client.publish("photos", MqMessage(body))
    assert (await inbox.get()).get_body() == body


async def consume(client):
    inbox = await join(client, "orders", "billing")
    print("subscribed", flush=True)
    while (body := (await inbox.get()).get_body_as_string()) != "end":
        print("got", body, flush=True)


async def main(scenario, url):
    client = FolkMQ.create_client(url).name_as("stock")
    if scenario == "fragments":
        client.config(lambda config: config.fragment_size(100_000))
    await client.connect()
    await {"model": model, "fragments": fragments, "consume": consume}[scenario](client)


if __name__ == "__main__":
    # The client leaves threads behind, which would hold up an ordinary exit.
    try:
        asyncio.new_event_loop().run_until_complete(main(*sys.argv[1:]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    print("passed", flush=True)
    os._exit(0)
