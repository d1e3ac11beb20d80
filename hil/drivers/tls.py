"""TLS with a certificate at each end, which is how IEC 62351-3 authenticates IEC 60870-5-104 and DNP3."""

import ssl

from agents.config.base import FilePath, Settings
from hil.driver import CannotListen, DeviceError


class TlsSettings(Settings):
    """TLS 1.2 or later. Each end must show a certificate. The files are PEM."""

    certificate: FilePath
    """gridloop's own certificate."""
    key: FilePath
    """Its private key, without a password."""
    ca: FilePath
    """The authority that signed the other end's certificate. A server's certificate must name the host of `connect`."""

    def context(self, server: bool) -> ssl.SSLContext:
        """The TLS context of a server or a client. Raises CannotListen for a server, and DeviceError for a client."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version, context.verify_mode, files = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED, self.ca
        try:
            context.load_verify_locations(self.ca)
            files = f"{self.certificate} and {self.key}"
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            cause = "not PEM, not a pair, or with a password" if isinstance(error, ssl.SSLError) else error.strerror
            raise (CannotListen if server else DeviceError)(f"`tls` cannot use {files}: {cause}") from error
        return context
