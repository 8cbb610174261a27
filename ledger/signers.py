"""Parses OpenSSH's allowed_signers format, which lists the keys that each user may seal with."""

import base64
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from sshsig.allowed_signers import AllowedSigner

from ledger.ssh import compute_key_fingerprint

_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?(?:Z|UTC)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Signer:
    principals: str
    key: bytes
    namespaces: str
    valid_after: datetime | None
    valid_before: datetime | None
    is_authority: bool

    def find_denial_reason(self, namespace: str, now: datetime) -> str | None:
        if self.is_authority:
            return "is listed as a certificate authority, which cannot seal"
        if not _matches_pattern_list(namespace, self.namespaces):
            return f"is not allowed the namespace {namespace}"
        if self.valid_after and now < self.valid_after:
            return f"is not valid until {self.valid_after:%Y-%m-%d %H:%M} UTC"
        if self.valid_before and now > self.valid_before:
            return f"stopped being valid at {self.valid_before:%Y-%m-%d %H:%M} UTC"
        return None


def parse_signers(text: str) -> tuple[list[Signer], list[int]]:
    """Return the entries in `text` and the numbers of its invalid lines. As in OpenSSH, those authorise no key."""
    signers, invalid_line_numbers = [], []
    for line_number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                signers.append(_parse_signer(line))
            except ValueError, IndexError:
                invalid_line_numbers.append(line_number)
    return signers, invalid_line_numbers


def check_signer(text: str, user: str, key: bytes, namespace: str, now: datetime) -> str | None:
    """Return None if the allowed_signers `text` lets `user` sign with `key` at `now`, else the denial reason."""
    signers, invalid_line_numbers = parse_signers(text)
    # Forges ignore the case of a login.
    user_signers = [signer for signer in signers if _matches_pattern_list(user.lower(), signer.principals.lower())]
    denial_reasons = [signer.find_denial_reason(namespace, now) for signer in user_signers if signer.key == key]
    if None in denial_reasons:
        return None
    reason = denial_reasons[0] if denial_reasons else f"is not listed for {user}"
    hint = f" (line {invalid_line_numbers[0]} there cannot be read)" if invalid_line_numbers else ""
    return f"in allowed_signers, the key {compute_key_fingerprint(key)} {reason}{hint}"


def _parse_signer(line: str) -> Signer:
    entry = AllowedSigner.parse(line)
    options = entry.options or {}
    return Signer(
        principals=entry.principals,
        key=base64.b64decode(entry.base64_key, validate=True),
        namespaces=options.get("namespaces", "*"),
        valid_after=_parse_time(options.get("valid-after")),
        valid_before=_parse_time(options.get("valid-before")),
        is_authority="cert-authority" in options,
    )


def _parse_time(text: str | None) -> datetime | None:
    """Parse `text` as UTC. Without a Z, OpenSSH uses local time, but a decision must not depend on the host."""
    if text is None:
        return None
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"The time {text!r} is not YYYYMMDD[HHMM[SS]].")
    year, month, day, hour, minute, second = map(int, match.groups("0"))
    return datetime(year, month, day, hour, minute, second, tzinfo=UTC)


def _matches_pattern_list(name: str, patterns: str) -> bool:
    """Match `name` against OpenSSH `patterns`: only `*` and `?` are special, and a `!` pattern excludes the name."""
    matched_patterns = [
        pattern for pattern in patterns.split(",") if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matched_patterns) and not any(pattern.startswith("!") for pattern in matched_patterns)
