"""A NATS server with a release's configuration and streams."""

import asyncio
import base64
import json
import os
import shutil
import ssl
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import nats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from tests.formats.support import (
    TIMEOUT_S,
    build_command,
    execute_sql,
    find_free_port,
    parse_json_lines,
    start_process,
)
from tests.support.waiting import wait_until

TEST_USER = {"user": "test", "password": "test"}


@dataclass(frozen=True)
class Server:
    address: str
    fleet_directory: Path

    @asynccontextmanager
    async def connect(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self.fleet_directory / "server-1" / "tls.crt")
        async with await nats.connect(f"tls://{self.address}", tls=tls, **TEST_USER) as client:
            yield client

    async def load_streams(self):
        """Publish each message at its original sequence number, which its signature covers."""
        async with self.connect() as client:
            jetstream = client.jetstream(timeout=TIMEOUT_S)
            for stream, subjects, name in ("KV_list", "$KV.list.>", "list"), ("audit", "audit.*", "audit"):
                await jetstream.add_stream(
                    name=stream,
                    subjects=[subjects],
                    allow_direct=True,
                    deny_delete=stream == "audit",
                    deny_purge=stream == "audit",
                )
                for message in parse_json_lines((self.fleet_directory / f"{name}.jsonl").read_text()):
                    arguments = message["subject"], base64.b64decode(message["data"])
                    headers = message["headers"] or None
                    while (ack := await jetstream.publish(*arguments, headers=headers)).seq < message["seq"]:
                        await jetstream.delete_msg(stream, ack.seq)

    async def send_request(self, subject, data):
        async with self.connect() as client:
            return (await client.request(subject, data, timeout=TIMEOUT_S)).data


@contextmanager
def start_nats_server(release_directory):
    """Start a server on a free port with the fixture's streams, and redirect every credential to it."""
    nats_server = Server(f"127.0.0.1:{find_free_port()}", release_directory / "fleet")
    sql = "UPDATE fleet SET value = json_set(value, '$.servers[0]', ?) WHERE name = 'credential'"
    for store_file in release_directory.glob("*/store.db"):
        execute_sql(store_file.parent, sql, nats_server.address)
    credential_file = release_directory / "fleet" / "front.json"
    credential = json.loads(credential_file.read_text())
    credential_file.write_text(json.dumps(credential | {"servers": [nats_server.address]}))

    directory = release_directory / "fleet" / "server-1"
    config = json.loads((directory / "nats.conf").read_text()) | {"listen": nats_server.address}
    config["accounts"]["fleet"]["users"].append(TEST_USER)
    (directory / "nats.conf").write_text(json.dumps(config, indent=2))
    executable = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin")
    assert executable, "nats-server is not on PATH"
    log_file = directory / "server.log"
    with (
        log_file.open("w") as log,
        start_process([executable, "-c", "nats.conf"], cwd=directory, stderr=log) as process,
    ):
        wait_until(lambda: "Server is ready" in log_file.read_text() or process.poll() is not None, TIMEOUT_S)
        assert process.poll() is None, log_file.read_text()
        asyncio.run(nats_server.load_streams())
        yield nats_server


def start_fleet_process(site):
    return start_process(build_command("fleet", "run", "--config", site))


def request_receipt(nats_server):
    """Send the fixture's report. Return the receipt, or None while the administering site starts."""
    report = json.loads((nats_server.fleet_directory / "report.json").read_text())
    credential = json.loads((nats_server.fleet_directory / "front.json").read_text())
    verifier = Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(credential["list_verifier"]))
    cipher = ChaCha20Poly1305(base64.urlsafe_b64decode(credential["list_key"]))
    associated_data = b"receipt 0123456789abcdef0123456789abcdef\n"
    try:
        reply = asyncio.run(nats_server.send_request(report["subject"], base64.b64decode(report["data"])))
    except nats.errors.NoRespondersError:
        return None
    body, signature = reply[:-64], reply[-64:]
    verifier.verify(signature, associated_data + body)
    assert body[0] == 1
    receipt = json.loads(cipher.decrypt(body[1:13], body[13:], associated_data))
    return receipt if receipt["digest"] else None
