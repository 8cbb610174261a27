"""A root's output values, as its dependents read them. They may be secret: never store or show them as plaintext."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, repr=False)
class Output:
    json: str | None
    """The value as exact JSON text, or None while any part of it is unknown."""
    type: str | None = None
    """Terraform's type constraint as JSON text, where the planner gave one."""
    sensitive: bool = False
    changed: bool = True


Outputs = Mapping[str, Output]
