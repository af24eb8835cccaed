"""Prints a new certificate and its key. It runs as a process of its own, since its library takes 10 MB for good."""

import sys
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

if __name__ == "__main__":
    key, serial = ed25519.Ed25519PrivateKey.generate(), x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"agent {serial:x}")])
    always = datetime(1969, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)  # a gateway may boot without a clock
    certificate = x509.CertificateBuilder(name, name, key.public_key(), serial, *always).sign(key, None)
    sys.stdout.buffer.write(certificate.public_bytes(Encoding.PEM))
    sys.stdout.buffer.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
