"""Puts a root under the rules of the roots whose state it has, which only its plan's lineage can reveal."""

from collections.abc import Mapping

from bot.core.plans.pull_request_plan import RootPlan
from bot.core.rollouts.model import Deployment
from bot.core.roots import state_identity
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.model import Layout
from bot.core.roots.state_identity import StateOwner
from bot.flows.active_rules import load_active_rules, load_snapshot
from bot.flows.context import RepositoryContext
from bot.store import repos, state_owners
from bot.store.database import Transaction


async def add_state_aliases(
    repo: RepositoryContext,
    affected_roots: Mapping[str, AffectedRoot],
    plans: Mapping[str, RootPlan],
    branch: str,
    deployment: Deployment | None,
) -> Mapping[str, AffectedRoot]:
    """Return `affected_roots`, each with the aliases of the roots that have, or may have, the state in its plan."""
    lineages = {name: plan.lineage for name, plan in plans.items() if plan.lineage}
    if not lineages:
        return affected_roots
    owners = await repo.run_query(state_owners.load_owners)
    aliases_by_lineage = state_identity.group_aliases_by_lineage(owners)
    roots = dict(affected_roots)
    possible_owners = None
    for name, lineage in lineages.items():
        if state_identity.has_unidentified_state(roots[name], lineage, owners):
            if possible_owners is None:
                base_layout = await _load_base_layout(repo, branch, deployment)
                possible_owners = state_identity.list_possible_owners(base_layout, owners)
            roots[name] = roots[name].add_aliases(possible_owners)
        roots[name] = roots[name].add_aliases(aliases_by_lineage.get(lineage, ()))
    return roots


async def _load_base_layout(repo: RepositoryContext, branch: str, deployment: Deployment | None) -> Layout:
    """Return the roots before the change. The target `branch` has no cursor only if its merges do not apply."""
    cursor = await repo.run_query(repos.load_cursor, branch)
    base = deployment.before if deployment else cursor and cursor.commit
    return (await load_snapshot(repo, base, await load_active_rules(repo))).layout if base else Layout()


def save_state_owners(transaction: Transaction, plans: Mapping[str, RootPlan], layout: Layout) -> None:
    """Record the states in `plans`, which have passed their gate. A former owner that is not in `layout` is deleted."""
    owners = state_owners.load_owners(transaction)
    lineages = {plan.lineage for name, plan in plans.items() if plan.lineage and name in layout.roots}
    if former_names := [name for name in owners.keys() - layout.roots.keys() if owners[name].lineage in lineages]:
        state_owners.delete_owners(transaction, former_names)
    for name in sorted(plans.keys() & layout.roots.keys()):
        root = layout.roots[name]
        owner = StateOwner(name, root.dir, state_identity.get_state_address(root), plans[name].lineage)
        if owner != owners.get(name):
            state_owners.save_owner(transaction, owner)
