"""Sample rules and helpers that several test modules share."""

from pathlib import Path

import pytest

from bot.core.config.loader import ConfigError, load_config

PROJECT_DIRECTORY = Path(__file__).parents[3]

FULL_CONFIG = """\
version: 1
apply: on-merge                # or before-merge, or record
exclude: ["examples/**"]
roots:
  - dir: app
    name: prod/app
    tool: terraform
    version: 1.15.5
    workspace: prod
    var_files: [prod.tfvars]
    backend_config: [prod.backend]
    depends_on: [prod/net]
    watch: ["templates/**"]
  - dir: db
    plan: [./migrate, plan, "{plan}"]
    apply: [./migrate, apply, "{plan}"]
roles:
  platform: [some-login, "team:acme/platform"]
approvals:
  - count: 1
  - name: production
    targets: ["prod/**"]
    count: 2
    roles: [platform]
waves:
  - {name: staging, targets: ["staging/**"], gate: on-destructive}
  - {name: prod, targets: ["prod/**"], gate: manual}
policy:
  - id: keep-databases
    when: 'changes.exists(c, c.type == "aws_db_instance" && c.action == "delete")'
    then: deny
hooks:
  after-plan:
    - {command: [.wavegate/check-cost, "{plan}"], per_root: true, targets: ["prod/**"], on_failure: approve}
"""


def load_config_text(text):
    return load_config(text.encode())


def encode_files(files):
    return {path: content.encode() if isinstance(content, str) else content for path, content in files.items()}


def expect_single_diagnostic(parse, *arguments):
    with pytest.raises(ConfigError) as raised:
        parse(*arguments)
    assert len(raised.value.diagnostics) == 1, raised.value
    return raised.value.diagnostics[0]
