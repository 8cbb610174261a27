"""Verifies a ledger or an export in one pass, without a database or a secret."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO

from ledger.errors import LedgerError
from ledger.key_rotation import KeyHistory
from ledger.lines import EXPORT_CHAIN, KEYS_CHAIN, MAX_LINE_BYTES, Head, Line, check_line, parse_line

Replay = Callable[[str, Mapping[str, Any]], str | None]
"""Recomputes a line's decision from its kind and data, and returns a description of any difference."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A head that was published outside the ledger, such as in a closing comment. Its hash may be abbreviated."""

    prefix: str
    seq: int | None = None

    @classmethod
    def parse_text(cls, text: str) -> Checkpoint:
        match = re.fullmatch(
            r"(?:(?:line )?([0-9]{1,18})[:, ]+)?`?([0-9a-f]{12,64})(?:…|\.\.\.)?`?", text.strip().lower()
        )
        if not match:
            raise LedgerError(
                f"The head {text!r} must be HASH or SEQ:HASH, with at least the first 12 digits of the hash."
            )
        return cls(match[2], int(match[1]) if match[1] else None)

    def matches_line(self, line: Line) -> bool:
        return line.hash.startswith(self.prefix) and self.seq in (None, line.seq)


@dataclass(frozen=True, slots=True)
class VerificationResult:
    line_count: int
    """The number of repository lines, excluding key lines and export lines."""
    gate_count: int
    heads: Mapping[str, Head]
    keys: KeyHistory
    filters: Mapping[str, Any] | None
    """The filters of an extract. None for a complete ledger."""
    exported_at: str | None
    matched_checkpoints: tuple[tuple[str, Head], ...]


def verify_ledger(
    texts: Iterable[bytes],
    *,
    trusted: str | KeyHistory | None,
    replay: Replay,
    checkpoints: Sequence[Checkpoint] = (),
    is_export: bool = True,
) -> VerificationResult:
    """Verify the lines in `texts`, or raise a LedgerError that names the first invalid line.

    `trusted` is a public key or an installation's key history. If it is None, only internal consistency is checked.
    """
    verifier = LedgerVerifier(trusted, replay, checkpoints)
    verifier.verify_lines(texts)
    return verifier.finish_verification(is_export=is_export)


def read_key_history(texts: Iterable[bytes], trusted: str) -> KeyHistory:
    """Verify `texts`, the lines of the keys chain, against the public key `trusted`, and return their history."""
    verifier = LedgerVerifier(trusted, lambda kind, data: None, ())
    verifier.verify_lines(texts)
    return verifier.resolve_trusted_keys()


def read_file_lines(file: TextIO) -> Iterator[bytes]:
    """Yield the lines of `file`, buffering at most one maximum-length line. Open it with errors="surrogateescape"."""
    for text in iter(partial(file.readline, MAX_LINE_BYTES + 1024), ""):
        yield text.removesuffix("\n").encode(errors="surrogateescape")


class _UntrustedKeysError(LedgerError):
    """The signing keys are not trusted. No single line is invalid."""


class LedgerVerifier:
    """Verifies lines incrementally: `verify_lines` may be called again as a chain grows."""

    def __init__(self, trusted: str | KeyHistory | None, replay: Replay, checkpoints: Sequence[Checkpoint]) -> None:
        self._trusted, self._replay = trusted, replay
        self._keys = KeyHistory()
        self._trusted_history: KeyHistory | None = None
        self._heads: dict[str, Head] = {}
        self._chain = ""
        self._chains_with_gaps: set[str] = set()
        self._checkpoint_matches: dict[Checkpoint, tuple[str, Head] | None] = dict.fromkeys(checkpoints)
        self._running_hash = hashlib.sha256()
        self._first_line_number = self._last_line_number = self._line_count = self._gate_count = 0
        self._filters: Mapping[str, Any] | None = None
        self._exported_at: str | None = None

    def verify_lines(self, texts: Iterable[bytes]) -> None:
        for line_number, text in enumerate(texts, 1):
            if not text.strip():
                continue
            self._first_line_number = self._first_line_number or line_number
            self._last_line_number = line_number
            location = f"Line {line_number}"
            try:
                line = parse_line(text)
                location += f" ({line.chain!r}, seq {line.seq})"
                self._verify_line(line)
            except _UntrustedKeysError:
                raise
            except LedgerError as error:
                raise LedgerError(f"{location} is bad: {error}.") from error
        if not self._last_line_number:
            raise LedgerError("There are no lines to verify.")
        if not self._keys.is_complete:
            raise LedgerError(f"A line of the keys chain is missing after line {self._last_line_number}.")

    def _verify_line(self, line: Line) -> None:
        check_line(line)
        if self._exported_at:
            raise LedgerError("it comes after the closing export line")
        if line.chain == KEYS_CHAIN:
            if self._trusted_history:
                raise LedgerError("it is out of order, since the keys chain must come first")
            self._extend_chain(line)
            self._keys.add_line(line)
        elif not self._keys.is_complete:
            raise LedgerError("a line of the keys chain is missing before it")
        elif line.chain == EXPORT_CHAIN:
            self.resolve_trusted_keys()
            self._verify_export_line(line)
        else:
            self.resolve_trusted_keys().check_signer(line)
            if line.chain < self._chain:
                raise LedgerError(f"it is out of order, since its chain must precede the chain {self._chain!r}")
            self._chain = line.chain
            self._extend_chain(line)
            self._line_count += 1
        self._replay_line(line)
        self._running_hash.update(line.hash.encode())

    def finish_verification(self, *, is_export: bool) -> VerificationResult:
        keys = self.resolve_trusted_keys()
        if self._filters is None:
            self._check_handover_heads()
        for checkpoint, match in self._checkpoint_matches.items():
            if match is None and self._filters is None:
                raise LedgerError(
                    f"No line matches the head {checkpoint.prefix}: "
                    "the chain was truncated, or the head belongs to another ledger."
                )
            if match is None:
                raise LedgerError(f"This extract does not contain every line up to the head {checkpoint.prefix}.")
        if is_export and not self._exported_at:
            raise LedgerError(
                f"The lines up to line {self._last_line_number} are valid, but the closing export line is missing: "
                "the file was truncated."
            )
        return VerificationResult(
            line_count=self._line_count,
            gate_count=self._gate_count,
            heads={chain: head for chain, head in self._heads.items() if chain != KEYS_CHAIN},
            keys=keys,
            filters=self._filters,
            exported_at=self._exported_at,
            matched_checkpoints=tuple(match for match in self._checkpoint_matches.values() if match),
        )

    def resolve_trusted_keys(self) -> KeyHistory:
        """Return the key history that validates repository lines. The installation's may be longer than the file's."""
        if self._trusted_history is None:
            self._trusted_history = self._keys
            if isinstance(self._trusted, KeyHistory):
                if not self._trusted.is_consistent_with(self._keys):
                    raise _UntrustedKeysError(
                        f"Line {self._first_line_number} is bad: the file's signing keys are not this installation's "
                        "(for another installation's export, give its key with --public-key)."
                    )
                self._trusted_history = max(self._keys, self._trusted, key=lambda key_history: len(key_history.keys))
            elif self._trusted and self._trusted not in self._keys.keys:
                raise _UntrustedKeysError(
                    f"Line {self._first_line_number} is bad: the public key {self._trusted} "
                    "is not among the signing keys, "
                    "so these lines are forged, another installation's, or older than that key."
                )
        return self._trusted_history

    def _extend_chain(self, line: Line) -> None:
        previous_head = self._heads.get(line.chain)
        expected_seq = previous_head.seq + 1 if previous_head else 1
        if line.seq < expected_seq:
            raise LedgerError(f"it is duplicated or out of order: expected seq {expected_seq}")
        if line.seq > expected_seq:
            if self._filters is None:
                raise LedgerError(f"seq {expected_seq} was expected, so a line was removed or moved")
            self._chains_with_gaps.add(line.chain)
        elif line.prev != (previous_head.hash if previous_head else None):
            raise LedgerError("its prev is not the hash of the previous line, so history was rewritten")
        self._heads[line.chain] = line.head
        if line.chain not in self._chains_with_gaps:
            self._checkpoint_matches |= {
                checkpoint: (line.chain, line.head)
                for checkpoint in self._checkpoint_matches
                if checkpoint.matches_line(line)
            }

    def _verify_export_line(self, line: Line) -> None:
        if line.key != self._keys.keys[-1]:
            raise LedgerError(f"it is signed by {line.key}, which is not the active key")
        if line.kind == "extract" and self._filters is None and not self._line_count:
            self._filters = line.data
        elif line.kind != "export":
            raise LedgerError(f"the {line.kind!r} line is duplicated or out of order")
        elif line.data.get("sha256") != self._running_hash.hexdigest():
            raise LedgerError("its sha256 does not match the preceding lines, so lines were removed or added")
        else:
            self._exported_at = line.at

    def _replay_line(self, line: Line) -> None:
        try:
            difference = self._replay(line.kind, line.data)
        except LedgerError:
            raise
        except Exception as error:  # Any replay failure leaves the decision unverified.
            raise LedgerError(f"its decision cannot be replayed ({error!r})") from error
        if difference is not None:
            raise LedgerError(f"its decision does not follow from its facts: {difference.rstrip('.')}")
        self._gate_count += line.kind == "gate"

    def _check_handover_heads(self) -> None:
        for handover in self._keys.handovers:
            for chain, head in handover.heads.items():
                last_seq = self._heads[chain].seq if chain in self._heads else 0
                if last_seq < head.seq:
                    raise LedgerError(
                        f"The chain {chain!r} was truncated before seq {last_seq + 1}: "
                        f"a key handover recorded it at seq {head.seq}."
                    )
