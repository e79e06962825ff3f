"""The `web` section: the address and TLS settings of the console and the door screen."""

from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from kiosk.config.base import Section, SitePath
from kiosk.runtime.names import is_loopback

HostName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9]([A-Za-z0-9.-]{0,252})$")]


class WebConfig(Section):
    port: int | None = Field(default=None, ge=1, le=65535, description="If unset, nothing is served")
    host: str = Field(default="127.0.0.1", description="The address to listen on")
    names: tuple[HostName, ...] = Field(default=(), description="Accepted names in the Host header")
    certificate: SitePath | None = Field(default=None, description="The TLS certificate chain, as PEM")
    key_file: SitePath | None = Field(default=None, description="Its private key, as PEM")

    @field_validator("host")
    @classmethod
    def _normalize_host(cls, host: str) -> str:
        try:
            return str(ip_address("127.0.0.1" if host == "localhost" else host))
        except ValueError:
            raise ValueError(f"{host!r} is not an IP address; host names go in web.names") from None

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if (self.certificate is None) != (self.key_file is None):
            raise ValueError("TLS needs both web.certificate and web.key_file")
        if not (self.certificate or is_loopback(self.host)):
            raise ValueError(
                f"{self.host} is not a loopback address, so it needs TLS: web.certificate and web.key_file"
            )
        return self

    @property
    def url(self) -> str:
        """The console's URL for a browser."""
        address = ip_address(self.host)
        if address.is_unspecified:
            address = ip_address("127.0.0.1" if address.version == 4 else "::1")
        host = next(iter(self.names), str(address) if address.version == 4 else f"[{address}]")
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}"
