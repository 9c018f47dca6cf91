"""Four ways to join a board's serial line to a broker."""

import os
import select
import socket
import struct
import threading
import tty
from contextlib import suppress
from pathlib import Path

from rig.broker import Broker


class Relay(threading.Thread):
    """Runs until the board is switched off."""

    def __init__(self, serial: socket.socket, broker: Broker) -> None:
        super().__init__(daemon=True)
        self.serial, self.broker = serial, broker
        self.socket: socket.socket | None = None

    def run(self) -> None:
        while self.serial.fileno() >= 0:
            ready = select.select([self.serial, *filter(None, [self.socket])], [], [])[0]
            # Data sent while the broker is down is lost, as on a real line.
            with suppress(OSError):
                if self.serial not in ready:
                    self.from_broker(ready[0])
                elif data := self.serial.recv(4096):
                    self.from_board(data)
                else:
                    return

    def from_board(self, data: bytes) -> None:
        raise NotImplementedError

    def from_broker(self, source: socket.socket) -> None:
        raise NotImplementedError


class Stream(Relay):
    """As a serial device server does: a byte from the board opens a connection, if none is open."""

    def from_board(self, data: bytes) -> None:
        self.socket = self.socket or socket.create_connection(self.broker.address("tcp"))
        self.socket.sendall(data)

    def from_broker(self, source: socket.socket) -> None:
        self.socket = None
        if data := source.recv(4096):
            self.socket = source
            self.serial.sendall(data)
        else:
            source.close()


class Cable(Relay):
    """The board's line is a pseudo-terminal, on which the broker listens after a restart."""

    def __init__(self, serial: socket.socket, broker: Broker) -> None:
        super().__init__(serial, broker)
        self.far_end, port = os.openpty()
        tty.setraw(port)
        broker.serial_port = Path(os.ttyname(port))
        broker.restart()

    def run(self) -> None:
        with suppress(OSError, ValueError):
            while True:
                if self.far_end in select.select([self.serial.fileno(), self.far_end], [], [])[0]:
                    self.serial.sendall(os.read(self.far_end, 4096))
                elif not os.write(self.far_end, self.serial.recv(4096)):
                    return


class Datagrams(Relay):
    """Each SLIP frame is one datagram."""

    END, ESC = b"\xc0", b"\xdb"
    ESCAPED_END, ESCAPED_ESC = b"\xdb\xdc", b"\xdb\xdd"
    # How a datagram with encrypted data starts. Its link comes next.
    SEALED = b"\x01\x09"

    def __init__(self, serial: socket.socket, broker: Broker) -> None:
        super().__init__(serial, broker)
        self.socket = self.udp = socket.socket(type=socket.SOCK_DGRAM)
        self.udp.connect(broker.address("udp"))
        self.unfinished = b""

    def from_board(self, data: bytes) -> None:
        *frames, self.unfinished = (self.unfinished + data).split(self.END)
        for frame in frames:
            plain = frame.replace(self.ESCAPED_END, self.END).replace(self.ESCAPED_ESC, self.ESC)
            self.broker.datagrams.append(self.udp.send(self.unwrap(plain)))

    def from_broker(self, source: socket.socket) -> None:
        datagram = source.recv(4096)
        self.broker.datagrams.append(-len(datagram))
        if datagram.startswith(self.SEALED):
            self.broker.links.add(datagram[2:10])
        plain = self.wrap(datagram)
        frame = plain.replace(self.ESC, self.ESCAPED_ESC).replace(self.END, self.ESCAPED_END)
        self.serial.sendall(frame + self.END)

    def unwrap(self, frame: bytes) -> bytes:
        return frame

    def wrap(self, datagram: bytes) -> bytes:
        return datagram


class Packets(Datagrams):
    """Each SLIP frame is an IPv4 packet, without options, that holds one datagram."""

    # The addresses and then the ports of the latest packet from the board.
    ENDS = struct.Struct("!12x4s4sHH4x")
    UDP = 17

    def unwrap(self, frame: bytes) -> bytes:
        self.ends = self.ENDS.unpack_from(frame)
        return frame[self.ENDS.size :]

    def wrap(self, datagram: bytes) -> bytes:
        board, broker, board_port, broker_port = self.ends
        # A UDP checksum of 0 means none. The IP header's is the complement of its words' sum.
        udp = struct.pack("!HHHH", broker_port, board_port, 8 + len(datagram), 0) + datagram
        start = struct.pack("!BxH4xBB", 0x45, 20 + len(udp), 64, self.UDP)
        checksum = -int.from_bytes(start + broker + board) % 0xFFFF
        packet: bytes = start + checksum.to_bytes(2) + broker + board + udp
        return packet
