"""TLS and socket options for the links that connect to a server."""

import socket
import ssl
import struct
from pathlib import Path

from kiosk.errors import KioskError

# OpenSSL's X509_V_ERR_* codes for the strict checks that Python enables, which older clients do not apply.
_REMEDY_BY_VERIFY_CODE = {
    85: "the server's certificate has no authorityKeyIdentifier extension; reissue it with one",
    89: "the CA certificate's basicConstraints extension is not critical; reissue it with `critical,CA:TRUE`",
    92: "the CA certificate has no key usage extension; reissue it from the same key, and add"
    " `-addext keyUsage=critical,keyCertSign,cRLSign` to `openssl req -x509`",
}


def create_tls_context(ca_file: Path | None, setting_name: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise KioskError(f"{setting_name}: no PEM certificate at {ca_file}") from None


def set_reset_on_close(client_socket: socket.socket, *, is_enabled: bool = True) -> None:
    """A reset discards unsent data. Otherwise a closed socket keeps retransmitting a grant for minutes."""
    client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_enabled, 0))


def describe_connection_error(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = _REMEDY_BY_VERIFY_CODE.get(error.verify_code, error.verify_message)
        return f"certificate verify failed: {cause}"
    return error.strerror or str(error)
