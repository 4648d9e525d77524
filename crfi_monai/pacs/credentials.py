"""The credentials of a remote server, from the environment."""

import os
import ssl
from dataclasses import dataclass, field
from typing import Literal, Self

from crfi_monai.errors import InputError


@dataclass(frozen=True)
class Credentials:
    """The values of the variables `PREFIX_TOKEN`, `PREFIX_USERNAME` and so on. Each is empty if it is not set.

    Args:
        prefix: the source and the destination have their own, so that neither server sees the other's secret.
        token: a bearer token.
        username: for HTTP basic authentication.
        password: for HTTP basic authentication.
        ca_file: the PEM file of the authorities to trust instead of the default ones.
        certificate_file: the PEM file of a client certificate and its key.
    """

    prefix: str
    token: str = field(default="", repr=False)
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    ca_file: str = ""
    certificate_file: str = ""

    @classmethod
    def from_environment(cls, prefix: Literal["CRFI_SOURCE", "CRFI_DESTINATION"]) -> Self:
        token, *others = (
            os.environ.get(f"{prefix}_{name}", "")
            for name in ("TOKEN", "USERNAME", "PASSWORD", "CA_FILE", "CERTIFICATE_FILE")
        )
        if not ((token := token.strip()).isascii() and token.isprintable()):
            raise InputError(f"{prefix}_TOKEN holds a character that an HTTP header cannot.")
        return cls(prefix, token, *others)

    def create_tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file or None)
            if self.certificate_file:
                context.load_cert_chain(self.certificate_file)
        except OSError as error:
            raise InputError(
                f"{self.prefix}_CA_FILE or {self.prefix}_CERTIFICATE_FILE cannot be loaded: {error}"
            ) from error
        return context
