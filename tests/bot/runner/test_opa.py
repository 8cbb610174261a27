import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bot.core.plans.findings import Finding
from bot.core.policy.cel_table import PolicyContext
from bot.core.roots.model import Root
from bot.runner import opa
from tests.bot.runner.conftest import TERRAFORM_SOURCE, plan_with_local_backend
from tests.support.builders.sample_rules import PROJECT_DIRECTORY
from tests.support.runner import create_checkout, start_runner

CONTEXT = PolicyContext("app", "app", 2, None, "acme/infra", 7, "ann", "main")


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    async def create_plan(tmp_path):
        checkout = create_checkout(tmp_path, {"app/main.tf": TERRAFORM_SOURCE})
        return await plan_with_local_backend(await start_runner(tmp_path), checkout, Root("app", "app"))

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, create_plan(tmp_path_factory.mktemp("plan"))).result()


@pytest.fixture
def evaluate_policies(hook_runner, plan, tmp_path):
    async def evaluate_files(policies, secrets=()):
        active_rules = {f".wavegate/policy/{name}": text for name, text in policies.items()}
        proposed_files = {".wavegate/policy/mine.rego": 'package main\nexception contains [""]'}
        job = replace(plan.job, checkout=create_checkout(tmp_path, proposed_files, active_rules))
        return await opa.evaluate_policies(
            hook_runner, replace(plan, job=job, secrets=plan.secrets | set(secrets)), CONTEXT
        )

    return evaluate_files


V1 = """\
# METADATA
# title: Buckets
package main

import data.lib
import data.wavegate

hold_days := 7
warn_prefix := "Careful"
deny_reason(resource) := sprintf("%s is public", [resource.address])

deny contains deny_reason(resource) if {
    some resource in input.resource_changes
    print("looking at", resource.address)
    lib.public(resource)
}

violation_owner contains {"msg": "No owner\\nat all", "severity": "high"}
warn contains sprintf("wave %d of %s by %s", [wavegate.wave, wavegate.root, wavegate.pull_request.author])
hold contains data.settings.reason
deny_never contains "never" if false
"""
V0 = """\
package terraform.aws["s3-rules"] # older syntax

deny_public[msg] {
    resource := input.resource_changes[_]
    re_match("^pub", resource.change.after.input)
    msg := resource.address
}

warn[{"msg": "old style"}] { true }
"""


async def test_rego_v1_conftest_policies_produce_findings(evaluate_policies):
    policies = {
        "main.rego": V1,
        "lib/lib.rego": 'package lib\npublic(resource) if resource.change.after.input == "public"\n',
        "settings/data.yaml": "reason: Ask first\n",
        "main_test.rego": 'package main\ndeny contains "from a test"\nnot even Rego',
    }
    assert await evaluate_policies(policies) == (
        Finding("main.deny", "deny", "terraform_data.bucket is public"),
        Finding("main.hold", "hold", "Ask first"),
        Finding("main.violation_owner", "deny", "No owner\nat all"),
        Finding("main.warn", "warn", "wave 2 of app by ann"),
    )


async def test_rego_v0_policies_with_bom_and_crlf_produce_findings(evaluate_policies):
    v1_policy = 'package main\nimport rego.v1\nwarn contains "new style"\n'
    assert await evaluate_policies({"old.rego": "\ufeff" + V0.replace("\n", "\r\n"), "new.rego": v1_policy}) == (
        Finding("main.warn", "warn", "new style"),
        Finding('terraform.aws["s3-rules"].deny_public', "deny", "terraform_data.bucket"),
        Finding('terraform.aws["s3-rules"].warn', "warn", "old style"),
    )


async def test_compliant_plan_has_no_findings(evaluate_policies):
    assert (
        await evaluate_policies({"a.rego": 'package main\ndeny contains "x" if input.errored\ndefault hold := false\n'})
        == ()
    )
    assert await evaluate_policies({}) == ()


async def test_documented_policy_produces_its_finding(evaluate_policies):
    policy = (PROJECT_DIRECTORY / "docs/policy.md").read_text().split("```rego\n")[1].split("```")[0]
    adapted_policy = policy.replace("aws_db_instance", "terraform_data").replace('"delete"', '"create"')
    assert (await evaluate_policies({"a.rego": adapted_policy}))[
        1
    ].message == "terraform_data.db would be deleted from app"


async def test_exception_suppresses_the_named_rule(evaluate_policies):
    policy = 'package main\ndeny_a contains "a"\ndeny_b contains "b"\nexception contains ["a"] if input.variables\n'
    assert await evaluate_policies({"a.rego": policy}) == (Finding("main.deny_b", "deny", "b"),)


async def test_boolean_and_keyed_rules_produce_findings(evaluate_policies):
    policies = {"a.rego": "package a\ndeny if true\n", "b.rego": 'package b\ndeny[msg] if msg := "keyed"\n'}
    assert await evaluate_policies(policies) == (Finding("a.deny", "deny"), Finding("b.deny", "deny", "keyed"))


async def test_policy_without_rules_produces_a_warning(evaluate_policies):
    (finding,) = await evaluate_policies({"a.rego": 'package main\ndenied contains "x"\n'})
    assert (finding.effect, "has a deny" in finding.message) == ("warn", True)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("package main\ndeny contains x if {\n  nothing(x)\n}\n", ".wavegate/policy/a.rego:3: rego_type_error"),
        ("package main\ndeny[x] {\n  nothing(x)\n}\n", ".wavegate/policy/a.rego:3: rego_type_error"),
        ("deny contains 1\n", "package expected"),
        ("package main\nx := r.name if some r in input.resource_changes\ndeny contains x\n", "eval_conflict_error"),
    ],
    ids=["v1", "v0", "no-package", "conflict"],
)
async def test_invalid_policy_produces_an_error_finding(evaluate_policies, policy, expected):
    (finding,) = await evaluate_policies({"a.rego": policy})
    assert finding.effect == "error"
    assert expected in finding.message


async def test_messages_are_masked_and_limited_and_opa_has_no_credentials(evaluate_policies):
    policy = """package main
deny contains sprintf("It is %s.", [input.variables.password.value])
violation contains {"found": input.variables.password.value}
hold contains object.get(opa.runtime().env, "ROLE", "no credentials")
warn contains sprintf("number %d", [n]) if some n in numbers.range(1, 5000)
"""
    messages = [finding.message for finding in await evaluate_policies({"a.rego": policy})]
    assert messages[:3] == ["It is (sensitive).", "no credentials", '{"found":"(sensitive)"}']
    assert (len(messages), messages[-1]) == (24, "And 4980 more.")


@pytest.mark.parametrize("secret", ["deny", "main.deny", '0 "refused', 'refused"\n=1', '"refused"'])
async def test_masking_never_removes_a_denial(evaluate_policies, secret):
    (finding,) = await evaluate_policies({"a.rego": 'package main\ndeny contains "refused"\n'}, [secret])
    assert finding.effect in ("deny", "error")
