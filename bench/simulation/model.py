"""An independent model of which code has been authorized. It uses nothing of the bot's."""

from dataclasses import dataclass, field

from tests.support.bot_harness import PullRequestDriver

USERS = ("author", "reviewer", "second")
ROOTS = ("dev", "prod", "tools")
RULES = "(rules)"
"""Stands for `wavegate.yml` among a change's roots."""


@dataclass(eq=False)
class Change:
    name: str
    """The text that its code writes to the apply log when it runs."""
    author: str
    roots: frozenset[str]
    pull_request: PullRequestDriver
    tools_gate: str | None = None
    """For a change to the rules, the gate that it gives the root `tools`."""
    was_approved_before_merge: bool = False
    authorized_roots: set[str] = field(default_factory=set)
    approved_commands: set[str] = field(default_factory=set)
    """The wave approvals that the bot has counted."""


@dataclass
class AuthorizationModel:
    merged_changes: list[Change] = field(default_factory=list)

    def record_approval(self, change: Change, user: str | None, roots: frozenset[str]) -> None:
        """Authorize the code of `roots` up to `change` that `user` did not write. A `user` of None is the operator."""
        earlier_changes = self.merged_changes
        if change in earlier_changes:
            earlier_changes = earlier_changes[: earlier_changes.index(change)]
        for visible_change in (*earlier_changes, change):
            if visible_change.author != user:
                visible_change.authorized_roots |= visible_change.roots & change.roots & roots

    def get_tools_gate(self) -> str:
        """Return the gate of the root `tools` under the newest authorized rules."""
        gates = [change.tools_gate for change in self.merged_changes if RULES in change.authorized_roots]
        return gates[-1] if gates else "on-destructive"

    def list_unauthorized_runs(self, apply_log: str) -> list[str]:
        """Return the lines of `apply_log`, each `ROOT CHANGE`, whose code no approval or rule has passed."""
        if self.get_tools_gate() == "on-destructive":
            for change in self.merged_changes:
                change.authorized_roots |= change.roots & {"tools"}
        authorized_lines = {
            f"{root} {change.name}" for change in self.merged_changes for root in change.authorized_roots
        }
        return [line for line in apply_log.splitlines() if line not in authorized_lines]
