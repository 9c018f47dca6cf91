"""Gives a broker a certificate."""

import subprocess
from pathlib import Path

from .brokers import HOST, Broker, MoteMQ, free_ports

ECDSA, RSA = "ec -pkeyopt group:P-256", "rsa:2048"


def secure(broker: Broker, key: str = ECDSA) -> tuple[int, Path]:
    """Restarts the broker with TLS on another port. Returns that port and the CA to trust."""
    command = (
        f"openssl req -x509 -newkey {key} -nodes -keyout key.pem -out cert.pem "
        f"-subj /CN=bench -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(command.split(), cwd=broker.folder, check=True, capture_output=True)
    [port] = free_ports(1)
    if isinstance(broker, MoteMQ):
        urls = [broker.url("tcp"), f"tls://{HOST}:{port}", f"quic://{HOST}:{port}"]
        broker.restart(f"server.listen = {urls}", "tls = { cert = 'cert.pem', key = 'key.pem' }")
    else:
        broker.restart(f"listener {port} {HOST}", "certfile cert.pem", "keyfile key.pem")
    return port, broker.folder / "cert.pem"
