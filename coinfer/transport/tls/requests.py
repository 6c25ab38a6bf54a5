"""Signing requests, by which a private key never leaves its holder."""

import hashlib
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from coinfer.core.storage import publish_folder
from coinfer.errors import InvalidInput
from coinfer.transport.tls.identity import KEY

PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey
PEM = serialization.Encoding.PEM
_CURVES = ("secp256r1", "secp384r1")


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    path.touch(mode=0o600)
    plain = serialization.NoEncryption()
    path.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, plain))


def subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def fingerprint(key: PublicKey) -> str:
    """Short enough for two people to compare on the telephone."""
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return hashlib.sha256(key.public_bytes(*form)).digest()[:16].hex(" ", 2)


def make_request(name: str, folder: Path) -> Path:
    """A new folder with a private key, and the request in it."""
    if folder.exists() and any(folder.iterdir()):
        raise InvalidInput(f"{folder} is not empty, and may hold a key; choose another --tls")
    key, file = new_key(), f"{name}.csr"
    request = x509.CertificateSigningRequestBuilder(subject(name)).sign(key, hashes.SHA256())
    with publish_folder(folder) as staged:
        write_key(staged / KEY, key)
        (staged / file).write_bytes(request.public_bytes(PEM))
    return folder / file


def read_request(file: Path) -> PublicKey:
    """Only the key is taken. The operator says what name and role it gets."""
    content = file.read_bytes()
    load = x509.load_pem_x509_csr if b"-----BEGIN" in content else x509.load_der_x509_csr
    try:
        request = load(content)
        if not request.is_signature_valid:
            raise ValueError("signature")
        key = request.public_key()
    except (ValueError, UnsupportedAlgorithm) as error:
        raise InvalidInput(
            f"{file} is no signing request, or is damaged; make one with `coinfer certs request`"
        ) from error
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return key
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        return key
    raise InvalidInput(f"the key in {file} is of another kind; use P-256, P-384 or RSA 2048 and up")
