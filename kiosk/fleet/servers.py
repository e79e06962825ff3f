"""The configuration of the NATS servers."""

import ipaddress
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

import nkeys
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kiosk.errors import KioskError
from kiosk.fleet import connection
from kiosk.fleet.keys import Credential, derive_nkey_seed, derive_signing_key
from kiosk.runtime.names import is_loopback
from kiosk.store.fleet import Member

DEFAULT_PORT = 4222
CLUSTER_PORT_OFFSET = 2000  # a server's cluster port is its client port plus this


class ServerAddress(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(
            r"(?:(?:nats|tls)://)?(?:([a-z0-9][a-z0-9.-]{0,252})|\[([0-9a-f:]+)\])(?::([0-9]{1,5}))?",
            text.strip().lower(),
        )
        address = cls(match[1] or match[2], int(match[3] or DEFAULT_PORT)) if match else None
        if (
            address is None
            or not 0 < address.port < 2**16 - CLUSTER_PORT_OFFSET
            or (address.ip_address and address.ip_address.is_unspecified)
        ):
            raise KioskError(f"--server {text}: expected the HOST or HOST:PORT to which doors connect")
        return address

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip_address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def listen_address(self) -> str:
        return str(self if is_loopback(self.host) else self._replace(host="0.0.0.0"))

    @property
    def cluster_address(self) -> ServerAddress:
        return self._replace(port=self.port + CLUSTER_PORT_OFFSET)


def create_certificate(secret: bytes, servers: Sequence[ServerAddress]) -> str:
    """Return the fleet's only trusted certificate. It is valid at any date: a door's clock may be wrong."""
    key = derive_signing_key(secret, "tls")
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, connection.TLS_HOSTNAME)])
    hosts = [
        x509.IPAddress(server.ip_address) if server.ip_address else x509.DNSName(server.host)
        for server in servers
    ]
    alternative_names = x509.SubjectAlternativeName([x509.DNSName(connection.TLS_HOSTNAME), *hosts])
    not_before, not_after = datetime(1969, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), not_before, not_after
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    builder = builder.add_extension(alternative_names, critical=False)
    return builder.sign(key, None).public_bytes(Encoding.PEM).decode()


def render_server_files(admin_credential: Credential, members: Mapping[str, Member]) -> dict[str, str]:
    """Return the files' contents by relative path. Each server has one directory, its working directory."""
    servers = [ServerAddress.parse(server) for server in admin_credential.servers]
    tls_key = derive_signing_key(admin_credential.secret, "tls")
    tls_key_pem = tls_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    tls_config = {"cert_file": "tls.crt", "key_file": "tls.key", "timeout": 10}
    accounts = _build_accounts(admin_credential, members)
    files = {}
    for server_number, server in enumerate(servers, 1):
        name = f"server-{server_number}"
        config: dict[str, object] = {
            "server_name": name,
            "listen": server.listen_address,
            "tls": tls_config,
            "max_payload": 8_000_000,  # fits a person with the store's maximum number of faces
            # The default of 10 s would disconnect a slow link during a transfer that its client still awaits.
            "write_deadline": f"{connection.TRANSFER_TIMEOUT_S}s",
            "jetstream": {"store_dir": "data", "max_file_store": 2 * 10**12},  # the streams set the limits
        }
        if len(servers) > 1:
            config["cluster"] = {
                "name": "kiosk",
                "listen": server.cluster_address.listen_address,
                "tls": tls_config | {"ca_file": "tls.crt"},  # a peer must hold the same key
                "routes": [f"nats://{peer.cluster_address}" for peer in servers if peer != server],
            }
        files[f"{name}/nats.conf"] = json.dumps(config | {"accounts": accounts}, indent=2) + "\n"
        files[f"{name}/tls.crt"] = admin_credential.certificate
        files[f"{name}/tls.key"] = tls_key_pem
    return files


def _build_accounts(admin_credential: Credential, members: Mapping[str, Member]) -> dict[str, object]:
    """Return the NATS accounts. Each door has its own, which imports five subjects of the fleet's account.

    Permissions within one account are insufficient: NATS does not check a request's reply subject, so a
    door could make the server publish a response over a record.
    """
    exports = ["$JS.API.DIRECT.GET.>", f"{connection.AUDIT_PREFIX}*", f"{connection.REPORT_PREFIX}*"]
    accounts: dict[str, object] = {
        "fleet": {
            "jetstream": "enabled",
            "users": [{"nkey": _derive_public_nkey(admin_credential)}],
            "exports": [{"service": subject} for subject in exports],
        }
    }
    for member_id, door in members.items():
        if door.removed or member_id == admin_credential.member:
            continue
        audit_subject = connection.AUDIT_PREFIX + member_id
        read_targets = (
            connection.LIST_STREAM,
            connection.AUDIT_STREAM,
            f"{connection.AUDIT_STREAM}.{audit_subject}",
        )
        imports = {
            f"{connection.DOOR_API_PREFIX}.DIRECT.GET.{target}": f"$JS.API.DIRECT.GET.{target}"
            for target in read_targets
        }
        imports |= {subject: subject for subject in (audit_subject, connection.REPORT_PREFIX + member_id)}
        permissions = {"publish": list(imports), "subscribe": ["_INBOX.>"]}
        public_nkey = _derive_public_nkey(admin_credential.derive_member_credential(member_id))
        accounts[f"door-{member_id}"] = {
            "users": [{"nkey": public_nkey, "permissions": permissions}],
            "imports": [
                {"service": {"account": "fleet", "subject": subject}, "to": local_subject}
                for local_subject, subject in imports.items()
            ],
        }
    return accounts


def _derive_public_nkey(credential: Credential) -> str:
    return str(nkeys.from_seed(bytearray(derive_nkey_seed(credential.secret))).public_key.decode())
