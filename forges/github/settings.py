"""Parsing of the GitHub App's settings, tolerant of copy-and-paste formatting."""

import base64
from dataclasses import dataclass

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from yarl import URL


@dataclass(frozen=True, slots=True)
class GitHubUrls:
    host: str
    web: str
    api: str
    graphql: str


def trim_setting(setting: str) -> str:
    return setting.removeprefix("\ufeff").strip()


def resolve_urls(url: str) -> GitHubUrls:
    """Derive all GitHub URLs from `url`, which is the web URL or the API URL. An empty `url` means github.com."""
    # The message omits `url`, which may contain a password.
    error_message = "The GitHub URL must be like https://github.com, https://NAME.ghe.com or https://HOST/api/v3."
    try:
        parsed_url = URL(trim_setting(url) or "https://github.com")
    except ValueError:
        raise ValueError(error_message) from None
    if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
        raise ValueError(error_message)
    if parsed_url.user or parsed_url.password or parsed_url.query or parsed_url.path.rstrip("/") not in ("", "/api/v3"):
        raise ValueError(error_message)
    host = parsed_url.host.removeprefix("api.").removeprefix("www.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return GitHubUrls(host, f"https://{host}", f"https://api.{host}", f"https://api.{host}/graphql")
    web_url = str(parsed_url.origin())
    return GitHubUrls(parsed_url.host, web_url, f"{web_url}/api/v3", f"{web_url}/api/graphql")


def load_signing_key(pem: str) -> bytes:
    """Return the RSA key in `pem` as PKCS #8.

    `pem` may use `\\n` for line breaks or be base64-encoded, so that it fits in a single-line environment variable.
    """
    try:
        text = trim_setting(pem).replace("\\n", "\n").encode()
        key = serialization.load_pem_private_key(text if b"-----" in text else base64.b64decode(text), password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise ValueError("The GitHub private key must be the text of the App's .pem file: RSA, with no passphrase.")
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
