"""The operator's reference pages match the code."""

import json
import re
import shlex
from datetime import UTC, datetime

import typer

from bot.cli.main import app
from bot.core.config.loader import load_server_config
from bot.core.config.server_channels import Channel
from bot.render.notifications import build_webhook_payload
from bot.settings import PASSTHROUGH_PREFIXES, VARIABLE_PREFIX, Settings, get_variable_name, read_settings
from bot.web.metrics import Metrics
from tests.bot.core.config.test_docs import extract_yaml_examples, parse_table_rows, read_docs_page
from tests.bot.render.test_notifications import NOTIFICATION
from tests.support.builders.sample_rules import PROJECT_DIRECTORY


def parse_table(page_name, key_prefix):
    """Return the remaining cells of each table row whose first cell starts with `key_prefix`, by that cell."""
    rows = re.findall(rf"(?m)^\| `({key_prefix}[^`]*)` \|(.*)\|$", read_docs_page(page_name))
    return {key: cells.split("|") for key, cells in rows}


def assert_same_names(documented, actual, location):
    assert not set(actual) - set(documented), f"Add to {location}: {sorted(set(actual) - set(documented))}"
    assert not set(documented) - set(actual), f"Remove from {location}: {sorted(set(documented) - set(actual))}"


def index_commands(command, command_name="wavegate"):
    if not hasattr(command, "commands"):
        return {command_name: command}
    return {**index_commands(subcommand, f"{command_name} {name}") for name, subcommand in command.commands.items()}


def list_options(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}


COMMANDS = index_commands(typer.main.get_command(app))


def test_every_setting_is_documented_with_its_default():
    documented = parse_table("settings", VARIABLE_PREFIX)
    assert_same_names(
        documented,
        [
            *map(get_variable_name, Settings.model_fields),
            *(f"{VARIABLE_PREFIX}{prefix}X" for prefix in PASSTHROUGH_PREFIXES),
        ],
        "settings.md",
    )
    defaults = read_settings({})
    for field_name, field_info in Settings.model_fields.items():
        default = documented[get_variable_name(field_name)][0].strip()
        if default.startswith("`") or not (field_info.default_factory or field_info.default in (None, ())):
            parsed_settings = read_settings({get_variable_name(field_name): default.strip("`")})
            assert default, f"Give the default of {get_variable_name(field_name)} in settings.md"
            assert getattr(parsed_settings, field_name) == getattr(defaults, field_name), field_name


def test_every_command_is_documented_with_its_options_and_has_help():
    documented = {
        re.match(r"[a-z -]+", usage)[0].strip(): cells for usage, cells in parse_table("cli", "wavegate ").items()
    }
    assert_same_names(documented, COMMANDS, "a table of docs/cli.md")
    for command_name, command in COMMANDS.items():
        assert_same_names(
            re.findall(r"--[\w-]+", documented[command_name][1]),
            list_options(command),
            f"the row of `{command_name}` in docs/cli.md",
        )
        assert command.help, command_name
        assert all(parameter.help for parameter in command.params), command_name


def test_commands_in_setup_page_exist():
    command_lines = re.findall(
        r"(?m)^wavegate (?:--env-file \S+ )?([a-z ]+?)(?: (--.*)| *#.*)?$", read_docs_page("setup")
    )
    assert len(command_lines) == 5
    for command_name, arguments in command_lines:
        assert {flag for flag in shlex.split(arguments) if flag.startswith("--")} <= list_options(
            COMMANDS[f"wavegate {command_name}"]
        )


def test_every_metric_is_documented():
    names = {
        metric.name + ("_total" if metric.type == "counter" else "") for metric in Metrics(["gitea"]).registry.collect()
    }
    documented = [name for name in parse_table("monitoring", "wavegate_") if re.fullmatch(r"\w+", name)]
    assert_same_names(
        documented, [name for name in names if not name.startswith("wavegate_process_")], "docs/monitoring.md"
    )


def test_notification_settings_and_payload_match_docs():
    assert_same_names(
        [key.strip("`") for key, *_ in parse_table_rows("monitoring", "Notifications")],
        Channel.model_fields,
        "monitoring.md",
    )
    (example,) = extract_yaml_examples("monitoring")
    assert len(load_server_config(example.encode(), "server.yml").notifications) == 2
    documented_payload = json.loads(re.search(r"```json\n(.*?)```", read_docs_page("monitoring"), re.DOTALL)[1])
    actual = build_webhook_payload(NOTIFICATION, "msg_1", datetime.now(UTC), None)
    assert (documented_payload.keys(), documented_payload["data"].keys()) == (actual.keys(), actual["data"].keys())


def test_every_documented_log_event_is_logged():
    source = "".join(path.read_text() for path in (PROJECT_DIRECTORY / "bot").rglob("*.py"))
    logged_events = set(re.findall(r'\.(?:info|warning|error)\(\s*"([^"]+)"', source))
    assert {
        event for cell, *_ in parse_table_rows("monitoring", "Logs") for event in re.findall("`(.*?)`", cell)
    } <= logged_events
