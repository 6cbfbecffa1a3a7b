"""The broker's TLS certificate."""

import os
import re
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from towline_core.errors import InputError
from towline_wire.tls import fingerprint

OWN_CERTIFICATE = "certificate.pem"


@dataclass(frozen=True)
class Certificate:
    path: Path
    key: Path | None = None  # if it is not in the same file

    def pin(self) -> str:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.path, self.key, password=b"")
            first = re.findall(
                "-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", self.path.read_text(), re.DOTALL
            )[0]
        except OSError as error:
            fix = "Give a PEM certificate and its unencrypted key with --cert and --key."
            raise InputError(f"cannot use the certificate {self.path}: {error.strerror}", fix=fix) from None
        return fingerprint(ssl.PEM_cert_to_DER_cert(first))


def own_certificate(path: Path, host: str) -> Certificate:
    """Self-signed, and made once: those who pin it check no name and no date."""
    if not path.exists():
        save_certificate(path, _self_signed(host))
    return Certificate(path)


def save_certificate(path: Path, pem: bytes) -> None:
    partial = path.with_suffix(".partial")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(pem)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _self_signed(host: str) -> bytes:
    # Slow to import, and a broker on loopback never needs it.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Towline broker")])
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + timedelta(days=7300)
    )
    names = x509.SubjectAlternativeName([x509.DNSName(host.encode("idna").decode())])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
