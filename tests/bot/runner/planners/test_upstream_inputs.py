import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.config.model import Hook
from bot.core.plans.coverage import find_differences
from bot.core.plans.outputs import Output
from bot.core.roots.model import Edge, Root
from bot.runner.hooks import HookSubject, run_hooks
from bot.runner.model import Deferred
from bot.runner.planners import upstream_inputs
from tests.bot.runner.conftest import apply_successfully, find_plaintext_files, get_planned_input, plan_successfully
from tests.support.runner import create_checkout, generate_journal_path, plan_root

UPSTREAM_OUTPUTS = "data.terraform_remote_state.up.outputs"
NET = Root("net", "net", reads=("net/main.tf",))


def build_app_root(outputs=("value",), previewable=True):
    return Root("app", "app", edges=(Edge("net", "remote_state", "up", "app/main.tf", 1, outputs, previewable),))


def build_stack_files(state_backend, value, reads=f"{UPSTREAM_OUTPUTS}.value", sensitive="false"):
    outputs = (
        f'output "value" {{\n value = {value}\n sensitive = {sensitive}\n}}\n'
        'output "id" { value = terraform_data.this.id }'
    )
    return {
        "net/main.tf": state_backend.render_root("net", 1, extra_blocks=outputs),
        "app/main.tf": state_backend.render_root("app", reads, upstream="net"),
    }


async def preview_and_apply(runner, checkout, root):
    """Preview `root`, apply its upstream, then plan and apply `root`. Return its preview and its real plan."""
    upstream = await plan_successfully(runner, checkout, NET, [root])
    preview = await plan_successfully(runner, checkout, root, [NET], previews={"net": upstream.outputs})
    await apply_successfully(runner, upstream)
    real_plan = await plan_successfully(runner, checkout, root, [NET])
    assert (preview.preview, real_plan.preview) == (True, False)
    assert preview.changes == real_plan.changes
    assert not find_differences(preview.changes, real_plan.changes)
    await apply_successfully(runner, real_plan)
    return preview, real_plan


async def test_preview_of_a_new_stack_equals_the_real_plan(engine_runner, tmp_path, state_backend):
    value = '{ zones = toset(["b", "a"]), big = 12345678901234567890, tags = tomap({ a = "x" }), none = null }'
    checkout = create_checkout(tmp_path, build_stack_files(state_backend, value))
    preview, _ = await preview_and_apply(engine_runner, checkout, build_app_root())
    assert state_backend.get_applied_value("app")["big"] == 12345678901234567890
    assert "is a preview" in (await engine_runner.apply_batch([preview], generate_journal_path(tmp_path))).message


async def test_sensitive_output_is_masked_downstream_before_and_after_rotation(engine_runner, tmp_path, state_backend):
    for secret in ("first-s3cret", "second-s3cret"):
        checkout = create_checkout(tmp_path, build_stack_files(state_backend, f'"{secret}"', sensitive="true"))
        preview, real_plan = await preview_and_apply(engine_runner, checkout, build_app_root())
        assert secret in preview.secrets & real_plan.secrets
        assert get_planned_input(real_plan).startswith("sensitive:")
        assert "s3cret" not in repr(real_plan.changes)
        assert state_backend.get_applied_value("app") == secret


async def test_unused_remote_state_is_previewed_while_its_upstream_has_no_state(runner, tmp_path, state_backend):
    checkout = create_checkout(tmp_path, build_stack_files(state_backend, 1, reads='"constant"'))
    assert (await plan_successfully(runner, checkout, build_app_root(()), previews={"net": {}})).preview
    assert await plan_root(runner, checkout, build_app_root((), False), previews={"net": {}}) == Deferred(("net",))


@pytest.mark.parametrize("root", [build_app_root(("id",)), build_app_root(None), build_app_root(previewable=False)])
async def test_unknown_or_unredirectable_outputs_defer_the_plan(runner, tmp_path, root):
    previews = {"net": {"value": Output('"new"'), "id": Output(None)}}
    assert await plan_root(runner, create_checkout(tmp_path, {}), root, previews=previews) == Deferred(("net",))


async def test_unchanged_output_is_read_from_state_and_removed_output_fails(runner, tmp_path, state_backend):
    checkout = create_checkout(tmp_path, build_stack_files(state_backend, '"one"'))
    await apply_successfully(runner, await plan_successfully(runner, checkout, NET))
    previews = {"net": {"value": Output('"one"', changed=False), "id": Output(None)}}
    plan = await plan_successfully(runner, checkout, build_app_root(previewable=False), previews=previews)
    assert (plan.preview, get_planned_input(plan)) == (False, '"one"')
    assert (
        "Unsupported attribute" in (await plan_root(runner, checkout, build_app_root(), previews={"net": {}})).message
    )


async def test_inputs_receive_planned_applied_and_supplied_outputs(engine_runner, tmp_path, state_backend):
    variables = 'variable "a" {}\nvariable "b" { type = list(number) }'
    files = build_stack_files(state_backend, '"top-s3cret"', sensitive="true")
    files["app/main.tf"] = state_backend.render_root("app", '"${var.a} ${var.b[1]}"', extra_blocks=variables)
    edges = (Edge("net", "inputs", "a", outputs=("value",)), Edge("outside", "inputs", "b", outputs=("ports",)))
    root, supplied_outputs = Root("app", "app", edges=edges), {"outside": {"ports": [80, 443]}}
    checkout = create_checkout(tmp_path, files)
    premature_result = await plan_root(engine_runner, checkout, root, [NET], supplied_outputs=supplied_outputs)
    assert "The input a takes the output value of net, which has no such output" in premature_result.message
    upstream = await plan_successfully(engine_runner, checkout, NET)
    preview = await plan_successfully(
        engine_runner, checkout, root, [NET], supplied_outputs=supplied_outputs, previews={"net": upstream.outputs}
    )
    await apply_successfully(engine_runner, upstream)
    real_plan = await plan_successfully(engine_runner, checkout, root, [NET], supplied_outputs=supplied_outputs)
    assert (preview.preview, real_plan.preview, preview.changes) == (True, False, real_plan.changes)
    assert "s3cret" not in repr(real_plan.changes)
    await apply_successfully(engine_runner, real_plan)
    assert state_backend.get_applied_value("app") == "top-s3cret 443"
    unknown_input_root = replace(root, edges=(Edge("net", "inputs", "a", outputs=("id",)),))
    assert await plan_root(engine_runner, checkout, unknown_input_root, previews={"net": upstream.outputs}) == Deferred(
        ("net",)
    )


VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_serialization_preserves_output_names_and_values(values):
    outputs = {name: Output(json.dumps(value)) for name, value in values.items()}
    assert json.loads(upstream_inputs.serialize_values(outputs)) == values
    assert {
        name: entry["value"] for name, entry in json.loads(upstream_inputs.serialize_state(outputs))["outputs"].items()
    } == values


async def test_no_plaintext_value_remains_after_a_command_exits(runner, tmp_path, state_backend):
    value = 'join("-", ["made", "value"])'
    files = {
        "net/main.tf": state_backend.render_root("net", value, extra_blocks=f'output "value" {{ value = {value} }}'),
        "app/main.tf": state_backend.render_root(
            "app", "var.given", upstream="net", extra_blocks='variable "given" {}'
        ),
    }
    net = Root("net", "net")
    edges = (Edge("net", "remote_state", "up", previewable=True), Edge("net", "inputs", "given", outputs=("value",)))
    checkout = create_checkout(tmp_path, files)
    upstream = await plan_successfully(runner, checkout, net)
    preview = await plan_successfully(
        runner, checkout, Root("app", "app", edges=edges), previews={"net": upstream.outputs}
    )
    hook = Hook(command=("grep", "-c", "made-value", "{plan}"), per_root=True)
    subjects = [HookSubject(net, (), upstream)]
    assert (await run_hooks(runner, [hook], "after-plan", checkout, subjects, 1))[0].output == "1"
    assert (get_planned_input(preview), find_plaintext_files(tmp_path / "data", b"made-value")) == ('"made-value"', [])
    assert "made-value" in (await apply_successfully(runner, upstream)).output
    assert find_plaintext_files(tmp_path / "data", b"made-value") == []

    wave_hook = Hook(command=("cat", "{plan}"))
    assert '"plan": null' in (await run_hooks(runner, [wave_hook], "after-apply", checkout, subjects, 1))[0].output
