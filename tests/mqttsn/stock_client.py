"""Sends messages from one mqtt-sn-12 client to another, and prints each as it arrives.

Usage: stock_client.py HOST PORT
"""

import select
import sys

from mqttsn12.client.MqttSnClient import MqttSnClient, MqttSnListener
from mqttsn12.MqttSnConstants import MqttSnConstants
from mqttsn12.packets import PingReqPacket, PublishPacket

TIMEOUT = 30


class Printer(MqttSnListener):
    count = 0

    def message_arrived(self, message):
        print(message.topic_name or message.topic_id, message.payload.decode(), flush=True)
        self.count += 1


class Client(MqttSnClient):
    """Version 1.0.9 compares a QoS with its flag bits, so it never calls its own send_puback."""

    def wait_for(self, blocking, msg_type):
        data = super().wait_for(blocking, msg_type)
        if data and msg_type == MqttSnConstants.TYPE_PUBLISH:
            publish = PublishPacket()
            publish.decode(data)
            if publish.get_qos() == 1:
                self.send_puback(publish, MqttSnConstants.ACCEPTED)
        return data


def open_client(name):
    client = Client()
    client.set_client_id(name)
    client.set_timeout(TIMEOUT)
    client.open(sys.argv[1], int(sys.argv[2]))
    return client


def receive():
    before = printer.count
    while printer.count == before:
        assert select.select([receiver.datagram_socket], [], [], TIMEOUT)[0], "nothing came"
        receiver.polling()


printer, sender, receiver = Printer(), open_client("sender"), open_client("receiver")
sender.send_search_gateway(0)
sender.send_connect()
receiver.set_will("sn/will/old", "first", 1, False)
receiver.send_connect()
# The library cannot receive at QoS 2.
for topic in ["sn/named", "ab", "sn/any/#", "sn/unsubscribed"]:
    receiver.send_subscribe(topic, 1, printer)
receiver.send_subscribe_predefined(7, 1, printer)
receiver.send_unsubscribe("sn/unsubscribed")

for qos in range(3):
    sender.send_publish("sn/named", f"at {qos}".encode(), qos)
    receive()
sender.send_publish("ab", b"short", 1)
receive()
sender.send_publish_predefined(7, b"predefined", 1)
receive()
open_client("unconnected").send_publish_predefined(7, b"at -1", -1)
receive()
# This is over the amplification limit, so the receiver has to prove its address.
sender.send_publish("sn/any/long", b"x" * 1000, 1)
receive()

receiver.send_disconnect(60)
sender.send_publish("sn/named", b"while asleep", 1)
sender.send_publish("sn/unsubscribed", b"unheard", 1)
assert not select.select([receiver.datagram_socket], [], [], 0.2)[0], "a sleeper was sent something"
wake = PingReqPacket()
wake.client_id = "receiver"
receiver.send_packet(wake.encode())
receive()
assert receiver.receive_packet(True)[1] == MqttSnConstants.TYPE_PINGRESP

receiver.set_clean_session(False)
receiver.set_keep_alive(2)
receiver.send_connect()
receiver.send_will_topic_update("sn/will/new")
receiver.send_will_message_update("updated")
sender.send_ping_req()
sender.send_disconnect()
