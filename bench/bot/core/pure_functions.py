"""CPU time of the pure functions, at a typical size and at ten times it: python -m bench.bot.core.pure_functions"""

import random
import time

from bot.core.approvals.gate import decide_gate
from bot.core.approvals.replay import build_gate_line, replay_gate_line
from bot.core.config.model import PolicyRow
from bot.core.plans.coverage import find_differences
from bot.core.plans.digest import compute_digest
from bot.core.policy.cel_table import PolicyContext, evaluate_policy
from bot.core.roots.waves import WaveConstraints, arrange_waves
from tests.support.builders import gate_builder, plan_builder
from tests.support.builders.ledger_builder import LedgerBuilder, verify_lines

CONTEXT = PolicyContext("app", "app", 1, None, "acme/infra", 7, "author", "main")
POLICY = [
    PolicyRow(
        id="databases", when='changes.exists(c, c.type == "aws_db_instance" && c.action == "delete")', then="deny"
    ),
    PolicyRow(id="routine", when='changes.all(c, c.action == "update")', then="allow"),
]


def build_plan_json(resource_count):
    rng = random.Random(resource_count)

    def build_attributes(number):
        tags = {f"tag{index}": str(rng.random()) for index in range(rng.randrange(8))}
        return {"id": f"i-{number}", "size": rng.randrange(99), "tags": tags, "ports": rng.sample(range(999), 3)}

    return plan_builder.build_plan_json(
        *(
            plan_builder.build_resource_change(
                "update", build_attributes(index), build_attributes(index), address=f"thing.n[{index}]"
            )
            for index in range(resource_count)
        )
    )


def build_changes(resource_count):
    return plan_builder.parse_plan_json(build_plan_json(resource_count)).changes


def build_root_graph(root_count):
    rng = random.Random(root_count)
    return {
        f"r{index}": WaveConstraints(
            (f"r{index}",), frozenset(f"r{rng.randrange(index)}" for _ in range(min(index, 2)))
        )
        for index in range(root_count)
    }


def build_gate_facts(root_count):
    return gate_builder.build_facts(
        gate_builder.build_action(),
        gate_builder.build_action(actor=gate_builder.BOB),
        roots=[gate_builder.build_gate_root(f"r{index}") for index in range(root_count)],
    )


def build_ledger(line_count):
    builder, facts = LedgerBuilder(), build_gate_facts(3)
    line = build_gate_line(facts, decide_gate(facts))
    for index in range(line_count):
        builder.append_line(
            *(("gitea:acme/infra", "gate", line) if index % 4 == 0 else ()), change=f"pull/{index // 10}"
        )
    return builder


CASES = (
    ("Reading a plan", 1000, "resources", build_plan_json, plan_builder.parse_plan_json),
    ("Its digest", 1000, "resources", build_changes, lambda changes: compute_digest("patch", {"app": changes})),
    (
        "Coverage",
        1000,
        "resources",
        lambda count: (build_changes(count), build_changes(count)),
        lambda pair: find_differences(*pair),
    ),
    ("Policy, two rows", 1000, "resources", build_changes, lambda changes: evaluate_policy(POLICY, changes, CONTEXT)),
    ("Waves", 200, "roots", build_root_graph, lambda graph: arrange_waves(graph, ())),
    ("A gate", 200, "roots", build_gate_facts, decide_gate),
    ("Ledger export", 2000, "lines", build_ledger, LedgerBuilder.export_lines),
    (
        "Ledger verify, a quarter gates",
        2000,
        "lines",
        lambda line_count: build_ledger(line_count).export_lines(),
        lambda lines: verify_lines(lines, replay=replay_gate_line),
    ),
)


def measure_cpu_seconds(build_input, function, size):
    argument = build_input(size)
    start_time = time.process_time()
    function(argument)
    return time.process_time() - start_time


if __name__ == "__main__":
    print("| Feature | Usual size | Seconds | At ten times |\n|---|---|---|---|")
    for name, size, unit, build_input, function in CASES:
        base_seconds, scaled_seconds = (measure_cpu_seconds(build_input, function, size * scale) for scale in (1, 10))
        print(f"| {name} | {size:,} {unit} | {base_seconds:.3f} | {scaled_seconds:.3f} |", flush=True)
