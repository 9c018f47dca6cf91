"""Sends itself COUNT numbers at QoS 2 with paho-mqtt, and prints each as it comes back.

Usage: echo.py HOST PORT LEVEL TRANSPORT COUNT
"""

import sys
import threading
import time

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

host, port, level, transport, count = sys.argv[1:]
subscribed, finished = threading.Event(), threading.Event()


def on_message(_client, _data, message):
    print(message.payload.decode(), flush=True)
    if int(message.payload) == int(count) - 1:
        finished.set()


client = Client(
    CallbackAPIVersion.VERSION2,
    client_id="echo",
    clean_session=False if level == "4" else None,
    protocol=MQTTProtocolVersion(int(level)),
    transport=transport,
)
client.on_message = on_message
client.on_subscribe = lambda *_: subscribed.set()
client.reconnect_delay_set(1, 1)
if level == "5":
    kept = Properties(PacketTypes.CONNECT)
    kept.SessionExpiryInterval = 3600
    client.connect(host, int(port), clean_start=False, properties=kept)
else:
    client.connect(host, int(port))
client.loop_start()
client.subscribe("echo", 2)
subscribed.wait()
for number in range(int(count)):
    # The library sends what is published while it connects ahead of what it has to resend.
    while not client.is_connected():
        time.sleep(0.01)
    client.publish("echo", str(number), 2)
    time.sleep(0.003)
finished.wait()
