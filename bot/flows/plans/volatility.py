"""Learns which values of a plan are volatile, by running it again in a new checkout, hooks included."""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from bot.core.change_set import OPAQUE_TYPE
from bot.core.plans.coverage import mark_volatile_values
from bot.core.plans.outputs import Outputs
from bot.flows.plans.wave_planner import PlanFunction, PlanOutcome, PlanRequest, PlanSteps, plan_roots

CLOCK_RESOLUTION_SECONDS = 2
"""The coarsest clock that a build commonly records: the modification time in a zip archive."""


async def learn_volatile_values(
    request: PlanRequest,
    outcomes: Mapping[str, PlanOutcome],
    plan_function: PlanFunction = plan_roots,
    *,
    differing_roots: Collection[str] = (),
    second_previews: Mapping[str, Outputs] = frozendict(),
) -> dict[str, PlanOutcome]:
    """Return `outcomes` with their volatile values marked. A root whose second run fails is returned unchanged.

    A root runs again if it has a `before-plan` hook, is in `differing_roots`, or reads an upstream in
    `second_previews`, which holds the outputs of upstreams whose two runs differed.
    """
    roots = [
        root
        for root in request.roots
        if (outcome := outcomes.get(root.name))
        and _can_be_volatile(outcome)
        and (_has_build_hook(outcome) or root.name in differing_roots or root.root.upstreams & second_previews.keys())
    ]
    if not roots:
        return dict(outcomes)
    last_start_time = max(outcomes[root.name].start_time for root in roots)
    await asyncio.sleep(last_start_time + CLOCK_RESOLUTION_SECONDS - time.monotonic())
    async with request.context.checkouts.create_sibling() as checkouts:
        context = replace(request.context, checkouts=checkouts, open_log=None)
        previews = {**request.previews, **second_previews}
        second_outcomes = await plan_function(
            replace(request, context=context, roots=roots, previews=previews, steps=PlanSteps.WITHOUT_CHECKS)
        )
    return dict(outcomes) | {
        name: _merge_outcomes(outcomes[name], second) for name, second in second_outcomes.items() if second.plan
    }


def _can_be_volatile(outcome: PlanOutcome) -> bool:
    return outcome.plan is not None and any(change.type != OPAQUE_TYPE for change in outcome.result.changes.changes)


def _has_build_hook(outcome: PlanOutcome) -> bool:
    return any(result.hook_event == "before-plan" for result in outcome.result.hooks)


def _merge_outcomes(first: PlanOutcome, second: PlanOutcome) -> PlanOutcome:
    changes = mark_volatile_values(second.result.changes, first.result.changes)
    second_outputs = second.outputs if second.outputs != first.outputs else None
    return replace(first, result=replace(first.result, changes=changes), second_outputs=second_outputs)
