"""Counts valid approvals toward a rule."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bot.core.config.field_types import CODEOWNERS, is_team
from bot.core.config.model import ApprovalRule, Quorum
from forges.model import User
from ledger.signers import parse_signers


@dataclass(frozen=True, slots=True)
class RoleMembership:
    """The current members of each role and team."""

    roles: Mapping[str, tuple[str, ...]]
    teams: Mapping[str, tuple[User, ...]]

    def resolve_principals(self, entries: Iterable[str]) -> list[str]:
        """Return the logins and teams that `entries`, a list of roles, logins and teams, expands to."""
        principals: list[str] = []
        for entry in entries:
            if entry != CODEOWNERS:
                principals.extend(self.roles.get(entry, (entry.removeprefix("@").lower(),)))
        return principals

    def resolve_logins(self, principals: Iterable[str]) -> set[str]:
        """Return the logins of `principals`. E-mail addresses are ignored, because anyone can claim one."""
        logins: set[str] = set()
        for principal in principals:
            if is_team(principal):
                logins.update(user.login.lower() for user in self.teams.get(principal, ()))
            elif "@" not in principal:
                logins.add(principal.lower())
        return logins

    def has_member(self, principals: Iterable[str], user: User) -> bool:
        """Return whether `principals` include `user`. Teams match by account id, since logins can be reassigned."""
        return any(
            any(member.id == user.id for member in self.teams.get(principal, ()))
            if is_team(principal)
            else principal.lower() == user.login.lower()
            for principal in principals
        )


@dataclass(frozen=True, slots=True)
class QuorumProgress:
    """The progress of one rule, or of one quorum nested in it."""

    is_met: bool
    is_satisfiable: bool
    required_count: int = 0
    roles: tuple[str, ...] = ()
    sealed: bool = False
    counted: tuple[str, ...] = ()
    candidates: tuple[str, ...] | None = None
    """The other users who could approve. None means any user with write access who is not a writer."""
    excluded: tuple[str, ...] = ()
    """Role members or maintainers who cannot count: writers, bots, and users known to lack write access."""
    without_key: tuple[str, ...] = ()
    """Role members of a sealed quorum who have no key."""
    mode: Literal["any", "all"] | None = None
    children: tuple[QuorumProgress, ...] = ()

    @property
    def is_seal_required(self) -> bool:
        return not self.is_met and (self.sealed or any(child.is_seal_required for child in self.children))

    @property
    def all_counted_logins(self) -> set[str]:
        return set(self.counted).union(*(child.all_counted_logins for child in self.children))


@dataclass(frozen=True, slots=True)
class QuorumCounter:
    membership: RoleMembership
    approvers: Mapping[User, bool]
    """Each account with a valid approval, once, and whether it is sealed."""
    excluded: Collection[str]
    owners: Sequence[tuple[str, ...]]
    """Each set of code owners that must approve for the roots that the rule matches."""
    signers: str
    extra_count: int = 0
    """Added to the count of every quorum."""
    maintainers: Collection[User] | None = None
    """The users who can approve for a quorum without roles, or None if unknown."""

    def count_approvals(self, quorum: ApprovalRule | Quorum, sealed: bool = False) -> QuorumProgress:
        """Return the progress of `quorum`. `sealed` is true if an enclosing quorum requires seals."""
        sealed = sealed or quorum.sealed
        if quorum.any:
            return _combine_progress("any", [self.count_approvals(child, sealed) for child in quorum.any])
        if quorum.all:
            return _combine_progress("all", [self.count_approvals(child, sealed) for child in quorum.all])
        if CODEOWNERS not in quorum.roles:
            return self._count_role_members(quorum, (), sealed)
        children = [self._count_role_members(quorum, owners, sealed) for owners in self.owners or [()]]
        return children[0] if len(children) == 1 else _combine_progress("all", children)

    def _count_role_members(self, quorum: ApprovalRule | Quorum, owners: Sequence[str], sealed: bool) -> QuorumProgress:
        principals = [*self.membership.resolve_principals(quorum.roles), *owners]
        counted = {
            user.login.lower()
            for user, has_seal in self.approvers.items()
            if (has_seal or not sealed) and (not quorum.roles or self.membership.has_member(principals, user))
        }
        signers = _find_signer_logins(self.signers) if sealed else None
        members = self.membership.resolve_logins(principals) if quorum.roles else signers
        maintainer_logins = None if self.maintainers is None else {user.login.lower() for user in self.maintainers}
        pool = maintainer_logins if members is None else members
        remaining = (pool or set()) - counted
        excluded = remaining & set(self.excluded)
        without_key = set() if signers is None else remaining - excluded - signers
        candidates, required_count = remaining - excluded - without_key, quorum.count + self.extra_count
        return QuorumProgress(
            is_met=len(counted) >= required_count,
            is_satisfiable=pool is None or len(counted) + len(candidates) >= required_count,
            required_count=required_count,
            roles=quorum.roles,
            sealed=sealed,
            counted=tuple(sorted(counted)),
            candidates=None if members is None else tuple(sorted(candidates)),
            excluded=tuple(sorted(excluded)),
            without_key=tuple(sorted(without_key)),
        )


def _combine_progress(mode: Literal["any", "all"], children: Sequence[QuorumProgress]) -> QuorumProgress:
    aggregate = any if mode == "any" else all
    return QuorumProgress(
        aggregate(child.is_met for child in children),
        aggregate(child.is_satisfiable for child in children),
        mode=mode,
        children=tuple(children),
    )


def _find_signer_logins(signers: str) -> set[str] | None:
    """Return the logins that have a key in `signers`, or None if a wildcard could match any login."""
    principals = {name for signer in parse_signers(signers)[0] for name in signer.principals.lower().split(",")}
    logins = {name for name in principals if "@" not in name and not name.startswith("!")}
    return None if any("*" in name or "?" in name for name in logins) else logins
