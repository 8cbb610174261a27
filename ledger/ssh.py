"""Checks SSH signatures (OpenSSH's PROTOCOL.sshsig and PROTOCOL.u2f).

The sshsig package reads the envelope. It verifies neither ECDSA nor security keys, so cryptography verifies them all.
"""

import base64
import hashlib

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from sshsig.binary_io import SshReader
from sshsig.sshsig import SshsigSignature, SshsigWrapper

MIN_RSA_BITS = 2048
_RSA_HASHES = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}
_CURVE_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}


class BadSignatureError(Exception):
    """The message is a clause whose subject is the signature."""


def verify_signature(signature: bytes, message: bytes, namespace: str) -> bytes:
    """Verify `signature` over `message`, and return the signer's public key in SSH wire format."""
    try:
        envelope = SshsigSignature(signature)
        if envelope.namespace != namespace.encode():
            raise BadSignatureError(f"was not made with the namespace {namespace}")
        if envelope.hash_algo not in (b"sha256", b"sha512"):
            raise BadSignatureError("uses a hash other than SHA-256 and SHA-512")
        message_hash = hashlib.new(envelope.hash_algo.decode(), message).digest()
        wrapper = SshsigWrapper(namespace=envelope.namespace, hash_algo=envelope.hash_algo, hash=message_hash)
        _verify_with_key(envelope.public_key, envelope.signature, wrapper.to_bytes())
    except InvalidSignature as error:
        raise BadSignatureError("does not match its text") from error
    except (ValueError, NotImplementedError, UnsupportedAlgorithm) as error:
        raise BadSignatureError("cannot be read, so it may have been cut short") from error
    return envelope.public_key


def compute_key_fingerprint(public_key: bytes) -> str:
    """Return the fingerprint of `public_key` in the format of `ssh-keygen -l`."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(public_key).digest(), padded=False).decode()


def _verify_with_key(public_key: bytes, signature: bytes, signed_data: bytes) -> None:
    key_fields, signature_fields = SshReader(public_key), SshReader(signature)
    key_type, algorithm, signature_value = (
        key_fields.read_string(),
        signature_fields.read_string(),
        signature_fields.read_string(),
    )
    if b"-cert-" in key_type or key_type == b"ssh-dss":
        raise BadSignatureError("was made with a certificate or a DSA key, and only Ed25519, ECDSA and RSA keys count")
    key = load_ssh_public_key(key_type + b" " + base64.b64encode(public_key))
    if algorithm not in (_RSA_HASHES if isinstance(key, rsa.RSAPublicKey) else [key_type]):
        raise BadSignatureError("uses an algorithm that is too weak or does not fit its key")
    if key_type.startswith(b"sk-"):
        for _ in range(2 if isinstance(key, ec.EllipticCurvePublicKey) else 1):
            key_fields.read_string()
        application, flags_and_counter = key_fields.read_string(), signature_fields.read(5)
        signed_data = hashlib.sha256(application).digest() + flags_and_counter + hashlib.sha256(signed_data).digest()

    if isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(signature_value, signed_data)
    elif isinstance(key, ec.EllipticCurvePublicKey):
        numbers = SshReader(signature_value)
        der_signature = encode_dss_signature(numbers.read_mpint(), numbers.read_mpint())
        key.verify(der_signature, signed_data, ec.ECDSA(_CURVE_HASHES[key.key_size]))
    elif isinstance(key, rsa.RSAPublicKey) and key.key_size >= MIN_RSA_BITS:
        key.verify(signature_value, signed_data, padding.PKCS1v15(), _RSA_HASHES[algorithm])
    else:
        raise BadSignatureError(f"was made with an RSA key of fewer than {MIN_RSA_BITS} bits")
