import base64
import functools
import http.server
import subprocess
import threading

import pytest

from bot.core.config.loader import ConfigError, load_server_config
from bot.core.config.model import Hook
from bot.core.roots.model import Edge, Root
from bot.runner.hooks import HookSubject, run_hooks
from bot.runner.model import CommandRequest
from bot.runner.runner import RunnerError
from tests.bot.runner.conftest import apply_successfully, find_plaintext_files, get_planned_input, plan_successfully
from tests.support.runner import create_checkout, plan_root, start_runner, write_files

PROD, STAGING = Root("prod/app", "app"), Root("staging/app", "app")
SERVER = """
credentials:
  - repos: Acme/*
    run: {WHO: anyone, PORT: 5432}
  - repos: [acme/infra]
    targets: ["prod/**"]
    plan: {WHO: reader, KEY_FILE: KEYS/plan}
    apply:
      WHO: admin
      KEY_FILE: KEYS/apply
      TOKEN: {env: PROD_TOKEN}
      PASSWORD: {file: KEYS/password}
"""


def parse_credentials(text, tmp_path=""):
    return load_server_config(text.replace("KEYS", f"{tmp_path}/keys").encode(), "server.yml").credentials


@pytest.fixture
async def runner(tmp_path):
    write_files(tmp_path / "keys", {"plan": "p", "apply": "a", "password": "\ufefffirst-s3cret\r\n"})
    settings = {"credentials": parse_credentials(SERVER, tmp_path), "sandbox_read": (tmp_path / "keys",)}
    return await start_runner(tmp_path, {"PROD_TOKEN": "prod-s3cret"}, **settings)


async def run_script(runner, tmp_path, script, stage, *roots, repo="acme/infra"):
    checkout = create_checkout(tmp_path, {"app/file": ""}, repo=repo)
    request = CommandRequest(
        argv=["sh", "-c", script],
        checkout=checkout,
        cwd=tmp_path / "keys",
        stage=stage,
        roots=roots,
        timeout_seconds=60,
    )
    return (await runner.run_command(request)).output.strip()


@pytest.mark.parametrize(
    ("stage", "roots", "repo", "expected"),
    [
        ("plan", [PROD], "acme/infra", "reader 5432 p"),
        ("apply", [PROD], "ACME/Infra", "admin 5432 (sensitive) (sensitive) a"),
        ("apply", [Root("named", "prod/dir")], "acme/infra", "admin 5432 (sensitive) (sensitive) a"),
        ("apply", [STAGING], "acme/infra", "anyone 5432"),
        ("apply", [PROD, STAGING], "acme/infra", "anyone 5432"),
        ("apply", [], "acme/infra", "anyone 5432"),
        ("apply", [PROD], "acme/other", "anyone 5432"),
        ("apply", [PROD], "other/infra", ""),
        (None, [PROD], "acme/infra", ""),
    ],
)
async def test_credentials_are_selected_by_repository_root_and_stage(runner, tmp_path, stage, roots, repo, expected):
    script = "echo $WHO $PORT $TOKEN $PASSWORD $PROD_TOKEN $(cat plan apply password 2> /dev/null)"
    assert await run_script(runner, tmp_path, script, stage, *roots, repo=repo) == expected


async def test_credential_file_is_reread_and_its_deletion_fails_only_its_users(runner, tmp_path):
    assert await run_script(runner, tmp_path, "echo ${#PASSWORD}", "apply", PROD) == str(len("first-s3cret"))
    write_files(tmp_path / "keys", {"password": "rotated-s3cret"})
    assert await run_script(runner, tmp_path, "echo $PASSWORD ${#PASSWORD}", "apply", PROD) == "(sensitive) 14"
    (tmp_path / "keys/password").unlink()
    assert "takes PASSWORD from" in await run_script(runner, tmp_path, ":", "apply", PROD)
    assert await run_script(runner, tmp_path, "echo $WHO", "plan", PROD) == "reader"


async def test_planners_and_hooks_get_the_credentials_of_their_root(runner, tmp_path):
    checkout = create_checkout(tmp_path, {"app/file": ""})
    plan = ("sh", "-c", """echo '{"changes": [], "outputs": {"who": {"value": "'$WHO'"}}}' > $0""", "{plan}")
    prod = Root("prod/app", "app", "command", plan=plan, apply=("sh", "-c", "echo $WHO"))
    prod_plan = await plan_successfully(runner, checkout, prod)
    assert (prod_plan.outputs["who"].json, (await apply_successfully(runner, prod_plan)).output) == (
        '"reader"',
        "admin",
    )

    edges = (Edge("prod/app", "inputs", "theirs", outputs=("who",)),)
    dependent = await plan_successfully(runner, checkout, Root("dev", "app", "command", plan=plan, edges=edges), [prod])
    assert (dependent.inputs["theirs"].json, dependent.outputs["who"].json) == ('"reader"', '"anyone"')

    hooks = [Hook(command=("sh", "-c", "echo $WHO"), per_root=per_root) for per_root in (True, False)]
    subjects = [HookSubject(PROD, (), None), HookSubject(STAGING, ("prod/was",), None)]
    results = await run_hooks(runner, hooks, "before-apply", checkout, subjects, 1)
    assert [result.output for result in results] == ["admin", "anyone", "anyone"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("apply: {TF_VAR_role: s3cret}", "TF_VAR_role differs between plans and applies"),
        ("run: {TF_VAR_role: s3cret}, plan: {TF_VAR_role: other}", "put it under 'run' alone"),
        ("run: {TF_PLUGIN_CACHE_DIR: /cache}", "provider cache of its own"),
        ("plan: TOKEN=s3cret", "Write one 'NAME: value' to a line"),
        ("plan: [TOKEN=s3cret]", "Write one 'NAME: value' to a line"),
        ("plan: {TOKEN=s3cret}", "not 'NAME=value'"),
        ("plan: {TOKEN: }", "TOKEN must be text"),
        ("plan: {TOKEN: [s3cret]}", "TOKEN must be text"),
        ("plan: {TOKEN: {env: s3cret/+}}", "TOKEN must be text"),
        ("plan: {TOKEN: {file: s3cret}}", "{file: /absolute/path}"),
        ("plan: {TOKEN: '${PROD_TOKEN}'}", "Write {env: NAME}"),
        ("init: {TOKEN: {env: WAVEGATE_GITEA_TOKEN}}", "one of the bot's own settings"),
        ("targets: []", "'targets' is empty"),
        ("aply: {TOKEN: s3cret}", "Did you mean 'apply'?"),
    ],
)
def test_configuration_error_omits_the_value(lines, message):
    with pytest.raises(ConfigError) as raised:
        parse_credentials(f"credentials:\n  - {{repos: acme/*, {lines}}}")
    assert message in str(raised.value)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("value", ["{env: UNSET}", "{file: KEYS/absent}", "{file: KEYS/empty}"])
async def test_unresolvable_reference_fails_at_start(tmp_path, value):
    write_files(tmp_path / "keys", {"empty": "\n"})
    credentials = parse_credentials(f"credentials: [{{repos: acme/*, apply: {{TOKEN: {value}}}}}]", tmp_path)
    with pytest.raises(RunnerError, match="takes TOKEN from"):
        await start_runner(tmp_path, credentials=credentials)


@pytest.fixture
def private_module(tmp_path):
    """The address of a git server that requires the password module-s3cret."""
    source = tmp_path / "served/module"
    write_files(source, {"main.tf": 'output "value" { value = "private" }', "net/main.tf": ""})
    for command in (
        "init -q",
        "add .",
        "-c user.name=a -c user.email=a@example.test commit -qm a",
        "update-server-info",
    ):
        subprocess.run(["git", *command.split()], cwd=source, check=True)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'reader:module-s3cret').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=source.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("tool", ["tofu", "terragrunt"])
async def test_private_module_is_fetched_with_an_init_only_credential(tmp_path, state_backend, private_module, tool):
    git_config = f'[url "http://reader:module-s3cret@{private_module}/"]\ninsteadOf = http://{private_module}/\n'
    write_files(tmp_path / "keys", {"gitconfig": git_config})
    credentials = parse_credentials(
        "credentials: [{repos: acme/infra, init: {GIT_CONFIG_GLOBAL: KEYS/gitconfig}}]", tmp_path
    )
    runner = await start_runner(tmp_path, programs=["tofu", "terragrunt"], credentials=credentials)
    source = f"git::http://{private_module}/module/.git"
    value = f'"${{module.m.value}} ${{try(file("{tmp_path}/keys/gitconfig"), "closed")}}"'
    files = {
        "app/main.tf": state_backend.render_root("app", value, extra_blocks=f'module "m" {{ source = "{source}" }}'),
        "app/terragrunt.hcl": f'terraform {{\n source = "{source}//net"\n}}',
    }
    root = Root("app", "app", tool)
    plan = await plan_successfully(runner, create_checkout(tmp_path, files), root)
    assert (get_planned_input(plan), find_plaintext_files(tmp_path / "data", b"module-s3cret")) == (
        '"private closed"',
        [],
    )
    await apply_successfully(runner, plan)
    failure = await plan_root(runner, create_checkout(tmp_path, files, repo="acme/other"), root)
    assert "could not read Username" in " ".join(failure.message.split())
