import json
from typing import get_args

import pytest

from bot.core.config.model import Hook, HookEvent
from bot.core.config.ruleset import parse_ruleset
from bot.core.plans.findings import HookResult
from bot.core.roots.model import Root
from bot.runner.hooks import OUTPUT_LIMIT, HookSubject, run_hooks
from tests.bot.runner.conftest import TERRAFORM_SOURCE, plan_with_local_backend
from tests.support.builders.sample_rules import PROJECT_DIRECTORY
from tests.support.runner import create_checkout

FILES = {"app/main.tf": TERRAFORM_SOURCE, "net/main.tf": ""}
APP, NET = HookSubject(Root("prod/app", "app"), (), None), HookSubject(Root("net", "net"), ("old/net",), None)
EXAMPLE = PROJECT_DIRECTORY / "examples" / "cost-threshold"


def build_shell_hook(script, *arguments, **settings):
    return Hook(command=("sh", "-c", script, "hook", *arguments), **settings)


@pytest.fixture
def checkout(tmp_path):
    return create_checkout(tmp_path, FILES)


async def plan_subject(hook_runner, checkout, root=APP.root):
    return HookSubject(root, (), await plan_with_local_backend(hook_runner, checkout, root))


async def test_credentials_and_write_access_depend_on_the_hook_event(hook_runner, checkout):
    hook = build_shell_hook(
        'echo "${ROLE:-none}" $(touch "$TMPDIR/x" && touch $WAVEGATE_MOMENT 2>/dev/null && echo writes)', per_root=True
    )
    outputs = {
        hook_event: (await run_hooks(hook_runner, [hook], hook_event, checkout, [APP], 1))[0].output
        for hook_event in get_args(HookEvent)
    }
    assert outputs == {
        "before-observe": "planner writes",
        "before-plan": "planner writes",
        "after-plan": "planner",
        "after-gate": "none",
        "before-apply": "applier",
        "after-apply": "applier",
    }


async def test_before_plan_hook_writes_only_its_root_and_the_plan_reads_it(hook_runner, checkout):
    hook = build_shell_hook("""echo 'resource "terraform_data" "made" {}' > made.tf; touch ../app/x""", per_root=True)
    (result,) = await run_hooks(hook_runner, [hook], "before-plan", checkout, [NET], 1)
    assert (result.outcome, (checkout.tree_directory / "app/x").exists()) == ("failed", False)
    plan = await plan_with_local_backend(hook_runner, checkout, NET.root)
    assert [change.address for change in plan.changes.changes] == ["terraform_data.made"]


async def test_placeholders_equal_their_variables(hook_runner, checkout):
    script = (
        'test "$*" = "$WAVEGATE_ROOT $WAVEGATE_DIR w$WAVEGATE_WAVE $WAVEGATE_PLAN" && test "$2" = "$PWD" || exit 1\n'
    )
    script += 'echo "$1 $2 $3 $WAVEGATE_MOMENT $WAVEGATE_REPO"; grep -c resource_changes "$4"'
    hook = build_shell_hook(script, "{root}", "{dir}", "w{wave}", "{plan}", per_root=True)
    (result,) = await run_hooks(
        hook_runner, [hook], "after-plan", checkout, [await plan_subject(hook_runner, checkout)], 3
    )
    assert (result.outcome, result.output) == ("passed", "prod/app app w3 after-plan acme/infra\n1")


async def test_wave_hook_runs_once_and_reads_every_plan(hook_runner, checkout):
    script = (
        "import json, sys; wave = json.load(open(sys.argv[1]))\n"
        "for root in wave['roots']:\n"
        "    root['plan'] = root['plan'] and len(json.load(open(root['plan']))['resource_changes'])\n"
        "print(json.dumps(wave))"
    )
    subjects = [await plan_subject(hook_runner, checkout), NET]
    (result,) = await run_hooks(
        hook_runner, [Hook(command=("python", "-c", script, "{plan}"))], "after-plan", checkout, subjects, 2
    )
    assert result.roots == ("prod/app", "net")
    assert json.loads(result.output) == {
        "wave": 2,
        "roots": [
            {"root": "prod/app", "dir": "app", "plan": 2, "empty": False, "destructive": False},
            {"root": "net", "dir": "net", "plan": None, "empty": None, "destructive": None},
        ],
    }


async def test_targets_select_the_roots(hook_runner, checkout):
    hooks = [
        build_shell_hook(":", targets=(glob,), per_root=glob == "**") for glob in ("**", "prod/**", "old/*", "none")
    ]
    results = await run_hooks(hook_runner, hooks, "after-gate", checkout, [APP, NET], 1)
    assert [result.roots for result in results] == [("prod/app",), ("net",), ("prod/app",), ("net",)]


async def test_failure_skips_later_hooks_for_that_root_and_hold_does_not(hook_runner, checkout):
    hooks = [
        build_shell_hook("exit 3", on_failure="approve", rule="cost"),
        build_shell_hook('test "$1" = net', "{root}", per_root=True),
        build_shell_hook(":"),
    ]
    results = await run_hooks(hook_runner, hooks, "after-plan", checkout, [APP, NET], 1)
    assert results[0] == HookResult(
        "after-plan", "sh -c 'exit 3' hook", ("prod/app", "net"), "held", "It exited with 3.", "cost"
    )
    assert [(result.roots, result.outcome) for result in results[1:]] == [
        (("prod/app",), "failed"),
        (("net",), "passed"),
        (("net",), "passed"),
    ]


async def test_scripts_come_from_the_active_rules(hook_runner, tmp_path):
    rules = {".wavegate/check": '#!/bin/sh\n. "$WAVEGATE_RULES/words"; exit 1\n', ".wavegate/words": "echo in force\n"}
    checkout = create_checkout(tmp_path, {**FILES, ".wavegate/check": "#!/bin/sh\nexit 0\n"}, rules)
    (result,) = await run_hooks(hook_runner, [Hook(command=(".wavegate/check",))], "after-plan", checkout, [APP], 1)
    assert (result.outcome, result.output) == ("failed", "in force")


@pytest.mark.parametrize(
    ("hook", "root", "expected"),
    [
        (build_shell_hook("sleep 600", timeout=1), APP.root, "time limit"),
        (Hook(command=("no-such-program",)), APP.root, "no-such-program"),
        (build_shell_hook(":", "{plan}", per_root=True), APP.root, "{plan} has no value"),
        (build_shell_hook(":", "{root}", per_root=True), Root("-rf", "app"), "for an option"),
        (build_shell_hook(":", per_root=True), Root("gone", "gone"), "not a directory"),
    ],
    ids=["slow", "missing", "no-plan", "dash", "no-directory"],
)
async def test_hook_that_cannot_start_or_times_out_fails(hook_runner, checkout, hook, root, expected):
    (result,) = await run_hooks(hook_runner, [hook], "after-plan", checkout, [HookSubject(root, (), None)], 1)
    assert (result.outcome, expected in result.output) == ("failed", True)


async def test_output_is_masked_and_truncated(hook_runner, checkout):
    hook = build_shell_hook('seq 100000; grep -o "hunter2.\\{0,30\\}" "$1"', "{plan}", per_root=True)
    (result,) = await run_hooks(
        hook_runner, [hook], "after-plan", checkout, [await plan_subject(hook_runner, checkout)], 1
    )
    assert len(result.output) == OUTPUT_LIMIT
    assert "(sensitive)" in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("sizes", "outcome", "expected_suffix"),
    [
        ('["small", "medium"]', "passed", "Monthly cost: +110 (the limit is +200)"),
        ('["small", "large"]', "held", "server[1]: +350\nMonthly cost: +370 (the limit is +200)"),
        ('["huge"]', "held", "no price for its input\nMonthly cost: +0 (the limit is +200)"),
    ],
)
async def test_cost_threshold_example_holds_expensive_plans(hook_runner, tmp_path, sizes, outcome, expected_suffix):
    names = ["wavegate.yml", ".wavegate/check-cost", ".wavegate/prices.json"]
    ruleset = parse_ruleset({name: (EXAMPLE / name).read_bytes() for name in names})
    files = {
        "prod/app/main.tf": (EXAMPLE / "prod/app/main.tf").read_text(),
        "prod/app/a.auto.tfvars": f"sizes = {sizes}",
    }
    checkout = create_checkout(tmp_path, files, ruleset.files)
    subject = await plan_subject(hook_runner, checkout, Root("prod/app", "prod/app"))
    (result,) = await run_hooks(hook_runner, ruleset.config.hooks["after-plan"], "after-plan", checkout, [subject], 1)
    assert (result.outcome, result.rule) == (outcome, "cost" if outcome == "held" else None)
    assert result.output.endswith(expected_suffix)
