"""The TLS check and the listening socket, usable without importing the web server."""

import os
import socket
import ssl

from kiosk.config.web import WebConfig
from kiosk.errors import KioskError


def check_servable(web_config: WebConfig) -> None:
    """Raise KioskError if a certificate is configured and it or its key cannot be loaded."""
    certificate, key_file = web_config.certificate, web_config.key_file
    if not certificate:
        return
    try:
        # The empty password prevents OpenSSL from prompting for one.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key_file, "")
    except ssl.SSLError:
        raise KioskError(
            f"{certificate}, {key_file}: not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise KioskError(f"{certificate}, {key_file}: {error.strerror}") from None


def create_listener(web_config: WebConfig) -> socket.socket:
    host, port = web_config.host, web_config.port
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise KioskError(f"the console cannot listen on {host}, port {port}: {reason}") from None
    # Connections inherit this. Otherwise Nagle's algorithm delays each small response body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
