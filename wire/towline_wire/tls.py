"""Trust in a broker's certificate: by its fingerprint, or else by the system's authorities."""

from __future__ import annotations

import hashlib
import re
import ssl


class PinError(ssl.SSLError):
    """The certificate is not the pinned one."""

    def __str__(self) -> str:
        return str(self.args[0])


def fingerprint(certificate: bytes) -> str:
    """The pin of a DER certificate."""
    return hashlib.sha256(certificate).hexdigest()


def parse_pin(text: str) -> str:
    """A fingerprint as we print it, or as `openssl x509 -fingerprint -sha256` does."""
    pin = text.strip().lower().rpartition("=")[2].removeprefix("sha256").replace(":", "")
    if not re.fullmatch("[0-9a-f]{64}", pin):
        raise ValueError(f"{text!r} is not a SHA-256 fingerprint, which has 64 hexadecimal digits")
    return pin


def client_context(pin: str | None) -> ssl.SSLContext:
    if pin is None:
        return ssl.create_default_context()
    expected = parse_pin(pin)

    class PinnedSocket(ssl.SSLSocket):
        # Checked within the handshake, so that no token is sent to a stranger.
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            found = fingerprint(self.getpeercert(binary_form=True) or b"")
            if found != expected:
                raise PinError(f"its certificate has the fingerprint {found}, not the pinned {expected}")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.sslsocket_class = PinnedSocket
    return context
