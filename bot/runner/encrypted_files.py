"""Encryption for plans and output that are stored on disk."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class DecryptionError(OSError):
    """The ciphertext was modified, or was encrypted with a different key."""


def encrypt_bytes(key: bytes, plaintext: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plaintext, None)


def decrypt_bytes(key: bytes, ciphertext: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(ciphertext[:_NONCE_BYTES], memoryview(ciphertext)[_NONCE_BYTES:], None)
    except InvalidTag, ValueError:
        raise DecryptionError("The saved plan changed after it was checked, so it was not used.") from None


@dataclass(frozen=True, slots=True)
class EncryptedFile:
    """A file whose key exists only in this object, so it is unreadable once the object or the bot is gone."""

    path: Path
    key: bytes = field(repr=False)

    def read_bytes(self) -> bytes:
        return decrypt_bytes(self.key, self.path.read_bytes())

    def write_plaintext(self, path: Path) -> None:
        path.write_bytes(self.read_bytes())


def write_encrypted_file(path: Path, plaintext: bytes) -> EncryptedFile:
    key = AESGCM.generate_key(256)
    path.write_bytes(encrypt_bytes(key, plaintext))
    return EncryptedFile(path, key)
