from bot.core.roots.model import Root
from tests.bot.runner.conftest import plan_successfully
from tests.support.runner import create_checkout, generate_journal_path, plan_root, start_runner

APP = Root("app", "app")


async def test_log_contains_steps_and_errors_but_no_values(tmp_path, state_backend):
    runner = await start_runner(tmp_path, {"WAVEGATE_RUN_ENV_TOKEN": "given-s3cret"})
    files = {"app/main.tf": state_backend.render_root("app", 'sensitive("first-value")')}
    journal, lines = generate_journal_path(tmp_path), []
    assert runner.read_apply_log(journal) == ""
    await runner.apply_batch([await plan_successfully(runner, create_checkout(tmp_path, files), APP)], journal)
    assert "Apply complete!" in runner.read_apply_log(journal)

    checkout = create_checkout(tmp_path, {"app/main.tf": state_backend.render_root("app", '"second-value"')})
    await plan_successfully(
        runner, checkout, Root("app", "app", backend_config=("username=given-s3cret",)), log=lines.append
    )
    assert lines[0] == "$ tofu init -input=false -no-color -backend-config=username=(sensitive)"
    assert "Initializing the backend..." in lines
    assert "terraform_data.this: Refreshing state..." in lines
    assert "Plan: 0 to add, 1 to change, 0 to destroy." in lines
    assert not any("-value" in line or str(tmp_path) in line for line in lines)

    await plan_root(runner, create_checkout(tmp_path, {"app/main.tf": "resource {"}), APP, log=lines.append)
    assert any(line.startswith("Error: ") for line in lines)


async def test_command_output_is_logged_with_its_secrets_masked(runner, tmp_path):
    document = '{"changes": [], "outputs": {"a": {"value": "made-s3cret", "sensitive": true}}}'
    files = {"app/plan": '#!/bin/sh\necho "made made-s3cret"; cp document "$1"', "app/document": document}
    root, lines = Root("app", "app", "command", plan=("./plan", "{plan}")), []
    await plan_successfully(runner, create_checkout(tmp_path, files), root, log=lines.append)
    assert lines == ["$ plan {plan}", "made (sensitive)"]
