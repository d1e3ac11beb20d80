"""Wireshark's dissectors as a judge of our traffic. A relay records it, so no right to capture is needed."""

import selectors
import socket
import struct
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from ports import free_port
from support import program

SERVER_PORT, CLIENT_PORT, LONGEST = 2404, 50_000, 60_000


class Tap(ExitStack):
    """Relays one connection at a time from `port` to `server_port`. `segments` has (from the server, bytes)."""

    def __init__(self, server_port):
        super().__init__()
        self.port, self.segments, self._server_port, self._stop = free_port(), [], server_port, threading.Event()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", self.port)))
        self._listener.settimeout(0.05)
        (thread := threading.Thread(target=self._run, daemon=True)).start()
        self.callback(lambda: (self._stop.set(), thread.join(10)))

    def _run(self):
        while not self._stop.is_set():
            with suppress(OSError), self._listener.accept()[0] as client:
                self._relay(client)

    def _relay(self, client):
        address = "127.0.0.1", self._server_port
        with socket.create_connection(address, 5) as server, selectors.DefaultSelector() as selector:
            for end, other in ((client, server), (server, client)):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ, other)
            while not self._stop.is_set():
                for key, _ in selector.select(0.05):
                    if not (data := key.fileobj.recv(LONGEST)):
                        return
                    self.segments.append((key.fileobj is server, data))
                    key.data.sendall(data)


def _capture(segments, udp):
    """A pcap file of raw IPv4 packets. Wireshark does not check their checksums."""
    parts, sent = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 101)], {False: 1, True: 1}
    for number, (from_server, data) in enumerate(segments):
        ports = (SERVER_PORT, CLIENT_PORT) if from_server else (CLIENT_PORT, SERVER_PORT)
        if udp:
            head = struct.pack(">HHHH", *ports, 8 + len(data), 0)
        else:
            head = struct.pack(">HHIIBBHHH", *ports, sent[from_server], sent[not from_server], 0x50, 0x18, 65_535, 0, 0)
        sent[from_server] += len(data)
        size, hosts = 20 + len(head) + len(data), (bytes([127, 0, 0, 1 + (port == SERVER_PORT)]) for port in ports)
        parts.append(struct.pack("<IIII", number // 1000, number % 1000 * 1000, size, size))
        parts += [struct.pack(">BBHHHBBH4s4s", 0x45, 0, size, 0, 0, 64, 17 if udp else 6, 0, *hosts), head, data]
    return b"".join(parts)


def decoded(segments, protocol, *fields, udp=False):
    """Each field's values in all packets, as text. Fails on a malformed packet, a warning, or no such packet at all."""
    wanted = [*fields, "frame.protocols", "_ws.malformed", "_ws.expert.severity", "_ws.expert.message"]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "traffic.pcap")).write_bytes(_capture(list(segments), udp))
        command = [
            program("tshark"),
            "-n",
            "-r",
            path,
            "-d",
            f"{'udp' if udp else 'tcp'}.port=={SERVER_PORT},{protocol}",
        ]
        command += ["-o", "tcp.analyze_sequence_numbers:FALSE", "-T", "fields", "-E", "aggregator=|"]
        command += [word for field in wanted for word in ("-e", field)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    rows = [line.split("\t") for line in done.stdout.splitlines()]
    *values, protocols, malformed, severities, messages = (
        [value for row in rows for value in row[column].split("|") if value] for column in range(len(wanted))
    )
    warning = 0x600000
    assert not malformed and all(int(severity, 0) < warning for severity in severities), messages
    assert any(protocol in each.split(":") for each in protocols), f"no packet is {protocol}"
    return dict(zip(fields, values, strict=True))
