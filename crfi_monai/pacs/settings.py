"""The settings of the DICOM node."""

import math
import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Self

from crfi_monai.errors import InputError

DEFAULT_AE_TITLE = "CRFI"
MAX_PORT = 65535


def parse_ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := text.strip()):
        raise InputError(f"{text!r} is not an AE title. Expected 1 to 16 ASCII characters without a backslash.")
    return title


@dataclass(frozen=True)
class AllowedCaller:
    """A calling AE title, and the addresses from which it may connect."""

    ae_title: str
    network: IPv4Network | IPv6Network

    @classmethod
    def from_text(cls, text: str) -> Self:
        ae_title, _, address = text.rpartition("@")
        try:
            return cls(parse_ae_title(ae_title), ip_network(address))
        except ValueError:
            raise InputError(f"{text!r} is not a caller. Expected AE@ADDRESS, as in PACS@192.0.2.7.") from None


@dataclass(frozen=True)
class NodeSettings:
    """The network settings and the limits of a node.

    Args:
        host: the IP address to listen on. Any but a loopback address needs `allowed_callers`.
        port: the TCP port, or 0 for a free one.
        ae_title: the node's own title.
        allowed_callers: if there are any, all other callers are rejected.
        tls_certificate: a PEM certificate chain. With it, the node accepts only TLS.
        tls_key: its private key, unless that file holds it.
        tls_ca: if given, callers must present a certificate that these authorities have signed.
        idle_timeout: the seconds without a new instance after which a study is segmented.
        partial_timeout: the seconds for which the result of a cut-off gland is not sent, since more slices may follow.
        retention_days: how long a study's images are kept after its last instance.
        max_associations: the number of concurrent associations.
        max_instance_mb: the size of one instance.
        max_disk_gb: the total size of the received images.
        min_free_mb: the free disk space that is reserved for results.
    """

    host: str = "127.0.0.1"
    port: int = 11112
    ae_title: str = DEFAULT_AE_TITLE
    allowed_callers: tuple[AllowedCaller, ...] = ()
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    idle_timeout: float = 10
    partial_timeout: float = 600
    retention_days: float = 30
    max_associations: int = 16
    max_instance_mb: float = 256
    max_disk_gb: float = 50
    min_free_mb: float = 500

    def __post_init__(self) -> None:
        parse_ae_title(self.ae_title)
        if not 0 <= self.port <= MAX_PORT:
            raise InputError(f"The port is {self.port}. Expected 0 to {MAX_PORT}.")
        for name in ("idle_timeout", "retention_days", "max_associations", "max_instance_mb", "max_disk_gb"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"`{name}` is {getattr(self, name)}. Expected a finite value above 0.")
        for name in ("partial_timeout", "min_free_mb"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"`{name}` is {getattr(self, name)}. Expected a finite value of 0 or more.")
        if (self.tls_key or self.tls_ca) and not self.tls_certificate:
            raise InputError("A TLS key or certificate authority needs the node's TLS certificate too.")
        try:
            is_loopback = ip_address(self.host).is_loopback
        except ValueError:
            raise InputError(f"The host is {self.host!r}. Expected an IP address of this machine.") from None
        if not is_loopback and not self.allowed_callers:
            raise InputError(f"{self.host} is not a loopback address, so each caller must be allowed as AE@ADDRESS.")

    def is_allowed(self, address: str, ae_title: str | None = None) -> bool:
        """Return whether `ae_title` may call from `address`. Without `ae_title`, whether any title may."""
        peer: IPv4Address | IPv6Address = ip_address(address)
        if isinstance(peer, IPv6Address):
            peer = peer.ipv4_mapped or peer
        return not self.allowed_callers or any(
            peer in caller.network and ae_title in (None, caller.ae_title) for caller in self.allowed_callers
        )
