"""The sequence of signing keys, and the range of lines that each key may sign."""

from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from ledger.errors import LedgerError
from ledger.lines import Head, Line


class Handover(BaseModel):
    to: str
    heads: dict[str, Head]


@dataclass(slots=True)
class KeyHistory:
    """The signing keys and handovers, built from the verified lines of the keys chain, in order.

    Trusting one key implies trusting all: later keys because each key signs the handover to the next, and earlier keys
    because each key signs a line that contains the hash of the previous handover.
    """

    keys: list[str] = field(default_factory=list)
    handovers: list[Handover] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return len(self.keys) > len(self.handovers)

    def add_line(self, line: Line) -> None:
        if self.is_complete:
            if line.kind != "handover" or line.key != self.keys[-1]:
                raise LedgerError(f"it is not a handover signed by the active key {self.keys[-1]}")
            try:
                self.handovers.append(Handover.model_validate(line.data))
            except ValidationError as error:
                raise LedgerError("it is a handover whose data is malformed") from error
        else:
            if line.kind != "key" or (self.handovers and line.key != self.handovers[-1].to):
                raise LedgerError("it is not a key line for the key that the handover names")
            self.keys.append(line.key)
        self.hashes.append(line.hash)

    def check_signer(self, line: Line) -> None:
        """Raise LedgerError unless `line` is signed by the key that was active at its position in its chain."""
        expected_key = self.keys[-1]
        for key, handover in zip(self.keys, self.handovers, strict=False):
            handover_head = handover.heads.get(line.chain)
            if handover_head and line.seq <= handover_head.seq:
                if line.seq == handover_head.seq and line.hash != handover_head.hash:
                    raise LedgerError("its hash differs from the head in the key handover, so history was rewritten")
                expected_key = key
                break
        if line.key not in self.keys:
            raise LedgerError(f"it is signed by {line.key}, which is not a key of this ledger")
        if line.key != expected_key:
            raise LedgerError(f"it is signed by {line.key}, which was retired or not yet active at seq {line.seq}")

    def is_consistent_with(self, other: KeyHistory) -> bool:
        """Return whether this history is a prefix of `other`, or `other` of this history."""
        return all(line_hash == other_hash for line_hash, other_hash in zip(self.hashes, other.hashes, strict=False))
