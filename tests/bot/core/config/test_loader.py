import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.config.loader import ConfigError, load_config, load_server_config
from bot.core.config.model import ApprovalRule, Config, Quorum
from tests.support.builders.sample_rules import FULL_CONFIG, expect_single_diagnostic, load_config_text


def test_full_example_loads():
    config = load_config_text(FULL_CONFIG)
    assert (config.roots[0].root_name, config.roots[0].version) == ("prod/app", "1.15.5")
    assert config.roots[1].plan == ("./migrate", "plan", "{plan}")
    assert config.approvals[1] == ApprovalRule(name="production", targets=("prod/**",), count=2, roles=("platform",))
    assert config.hooks["after-plan"][0].on_failure == "approve"


def test_config_round_trips_through_json():
    config = load_config_text(FULL_CONFIG + "approval_lifetime: 3d\noverriders: ['@Ann', '@Acme/SRE']\n")
    assert Config.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    "text", ["", "\n\n", "# nothing yet\n", "---\n", "\ufeff", "approvals:\n#  - count: 2\nroles:\n"]
)
def test_empty_file_loads_defaults(text):
    assert load_config_text(text) == Config()


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + FULL_CONFIG,
        FULL_CONFIG.replace("\n", "\r\n"),
        FULL_CONFIG.replace("\n", "  \n"),
        f"---\n{FULL_CONFIG}...\n",
        FULL_CONFIG.rstrip(),
    ],
)
def test_bom_line_endings_and_document_markers_are_ignored(variant):
    assert load_config_text(variant) == load_config_text(FULL_CONFIG)


def test_numeric_looking_scalars_remain_strings():
    config = load_config_text("roots: [{dir: 2024, version: 1.10, workspace: no}]\nroles: {ops: [007, 1e3, null]}")
    assert (config.roots[0].dir, config.roots[0].version, config.roots[0].workspace) == ("2024", "1.10", "no")
    assert config.roles == {"ops": ("007", "1e3", "null")}


def test_outputs_keep_yaml_types_if_conversion_is_lossless():
    config = load_config_text(
        "outputs:\n  net: {port: 443, ratio: 0.5, up: true, none: null, id: 012345, v: 1.10, zones: [a, 2]}"
    )
    expected = {"port": 443, "ratio": 0.5, "up": True, "none": None, "id": "012345", "v": "1.10", "zones": ["a", 2]}
    assert config.outputs == {"net": expected}


def test_single_string_is_accepted_as_a_list():
    config = load_config_text("exclude: examples/**\nroles: {ops: ann}\napprovals: [{targets: prod/**, roles: ops}]")
    assert (config.exclude, config.roles["ops"]) == (("examples/**",), ("ann",))
    assert config.approvals == (ApprovalRule(targets=("prod/**",), roles=("ops",)),)


def test_principals_are_normalized():
    config = load_config_text(
        "roles: {Ops: ['@Ann', Bob, '@Acme/SRE', 'team:Acme/db/oncall']}\nbots: ['Renovate[bot]']\n"
        "overriders: [OPS, '@Cy']\napprovals: [{roles: [OPS, '@Dee', '@Acme/Net', CodeOwners]}]"
    )
    assert config.roles == {"ops": ("ann", "bob", "team:acme/sre", "team:acme/db/oncall")}
    assert (config.bots, config.overriders) == (("renovate[bot]",), ("ops", "cy"))
    assert config.approvals[0].roles == ("ops", "@dee", "team:acme/net", "codeowners")


def test_command_string_is_split_without_a_shell():
    config = load_config_text("hooks:\n  after-plan:\n    - command: ./.wavegate/check --label 'two words' {plan}\n")
    assert config.hooks["after-plan"][0].command == (".wavegate/check", "--label", "two words", "{plan}")


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("14d", 1_209_600), ("1h30m", 5400), ("2 w", 1_209_600)])
def test_durations_parse_to_seconds(text, seconds):
    assert load_config_text(f"approval_lifetime: {text}").approval_lifetime == seconds


def test_json_with_surrogate_pairs_loads():
    assert (
        load_config_text(json.dumps({"approvals": [{"name": "lab 👩\u200d🔬"}]})).approvals[0].name == "lab 👩\u200d🔬"
    )


def test_anchors_and_merge_keys_are_resolved():
    config = load_config_text("roots:\n  - &base {dir: app, name: a, tool: tofu}\n  - {<<: *base, name: b}")
    assert [(root.name, root.dir, root.tool) for root in config.roots] == [("a", "app", "tofu"), ("b", "app", "tofu")]


def test_root_paths_may_reference_parent_directories():
    root = load_config_text(
        "roots: [{dir: ./envs/a/, var_files: ../../x.tfvars, watch: ../*.json, backend_config: k=../../..}]"
    ).roots
    assert (root[0].dir, root[0].var_files, root[0].watch) == ("envs/a", ("../../x.tfvars",), ("../*.json",))


def build_hook_yaml(text, hook_event="after-plan"):
    return f"hooks:\n  {hook_event}:\n    - {{{text}}}"


def build_policy_yaml(expression):
    return f"policy:\n  - id: p\n    when: '{expression}'\n    then: deny"


INVALID_CONFIGS = [
    ("version: 1\naprovals: []", 2, "Unknown key 'aprovals'. Did you mean 'approvals'?"),
    ("roots:\n  - dir: a\n    varfiles: [x]", 3, "Did you mean 'var_files'?"),
    ("roots:\n  - dri: a", 2, "Did you mean 'dir'?"),
    ("roots:\n  - dir: a\n    bots: [x]", 3, "It belongs at the top level"),
    ("approvals:\n  - any:\n    - cuont: 2", 3, "Did you mean 'count'?"),
    ("zzz: 1", 1, "Choose from: version, apply,"),
    ("apply: on_merge", 1, "'apply' cannot be 'on_merge'. Did you mean 'on-merge'?"),
    ("version: 2", 1, "'version' cannot be '2'"),
    ("hooks:\n  after_plan: []", 2, "Did you mean 'after-plan'?"),
    (build_hook_yaml("command: x, perroot: true"), 3, "Did you mean 'per_root'?"),
    ("drift:\n  mode: observe", 2, "Unknown key 'mode'"),
    ("bots: [a]\n\nbots: [b]", 3, "'bots' is already on line 1"),
    ("- a\n- b", 1, "The file must be keys with values"),
    ("approvals:\n  count: 2", 1, "must be a list"),
    ("approvals:\n  - count: two", 2, "must be a whole number, not 'two'"),
    ("approvals:\n  - count: 0", 2, "greater than or equal to 1"),
    ("approvals:\n  - count:", 2, "has no value"),
    ("approvals:\n  - roles:\n    count: 2", 2, "has no value"),
    ("approvals:\n  - targets:\n    count: 2", 2, "'targets' is empty"),
    ("approvals:\n  - targets: []", 2, "'targets' is empty"),
    ("approvals:\n  - roles: []", 2, "'roles' is empty"),
    ("approvals:\n  - any: []", 2, "'any' is empty"),
    ("approvals:\n  - targets: prod/**, dr/**", 2, "looks like several globs"),
    ("approvals:\n  - targets: ['!dev/**']", 2, "cannot be negated"),
    ("approvals:\n  - targets: ['{1..99999999}']", 2, "range or nested braces"),
    ("approvals:\n  - targets: ['*a*a*a*a*b']", 2, "too many wildcards"),
    (f"exclude: ['{'{a,b}' * 9}']", 1, "400 globs"),
    ("approvals:\n  - targets: [“prod/**”]", 2, "curly quotes"),
    ("approvals:\n  - targets: ['prod\u200b/**']", 2, "invisible character"),
    (
        "roles: {platform: [a]}\napprovals:\n  - roles: [platfrom]",
        3,
        "Unknown role 'platfrom'. Did you mean 'platform'?",
    ),
    ("roles: {ops: [a, A, b]}\nbots: b\napprovals:\n  - {count: 2, roles: ops}", 4, "its roles contain 1 user"),
    ("approvals:\n  - any: [{count: 1}]\n    count: 1", 3, "cannot be combined with 'any' or 'all'"),
    ("approvals:\n  - any: [{count: 1}]\n    all: [{count: 1}]", 3, "cannot be used together"),
    ("approvals:\n  - name: a\n  - name: a", 3, "Another approval rule"),
    ("approvals:\n  - on_hold: true", 2, "needs a 'name'"),
    ("roles:\n  codeowners: [a]", 2, "is built in"),
    ("roles:\n  ops: []", 2, "has no members"),
    ("roles:\n  ops: [a]\n  Ops: [b]", 3, "Another role"),
    ("roles:\n  ops: [a]\n  all: [ops]", 3, "cannot contain the role 'ops'"),
    ("roles:\n  ops: [acme/sre]", 2, "write 'team:acme/sre'"),
    ("roles:\n  ops: ann, bob", 2, "looks like several names"),
    ("roles:\n  ops: [ann@example.com]", 2, "neither a login nor a team"),
    ("roles:\n  ops:\n    - @ann", 3, "Put a name that starts with @ in quotes"),
    ("roles:\n  ops:\n    - team: acme/sre", 3, "Put it in quotes"),
    ("roles: {ops: [a]}\noverriders: ['@ops']", 2, "is a role too"),
    ("bots: ['team:acme/bots']", 1, "is a team"),
    ("exclude:\n  - **/test", 2, "Put a glob that starts with * in quotes"),
    ("version:\u00a01\napply: record", 1, "non-breaking space"),
    ("```yaml\nversion: 1\n```", 1, "Markdown fence"),
    ("roots:\n\t- dir: a", 2, "not tabs"),
    ("bots: [a, b\napply: record", 1, "not valid YAML"),
    ("bots: [a]\n---\nbots: [b]", 2, "one document"),
    ("bots: !!python/object:os.system [a]", 1, "tags are not supported"),
    ("bots: [a]\n\x00", 2, "control character"),
    ('bots: ["\\ud800"]', 1, "half of a character"),
    ("approval_lifetime: 14", 1, "Give a unit"),
    ("approval_lifetime: 0d", 1, "greater than or equal to 1"),
    ("automerge: true", 1, "needs 'apply: before-merge'"),
    ("roots:\n  - name: a", 2, "'dir' is missing"),
    ("roots:\n  - dir: a/../../b", 2, "outside the repository"),
    ("roots:\n  - dir: /etc", 2, "outside the repository"),
    ("roots:\n  - dir: envs\\prod", 2, "backslash"),
    ("roots:\n  - dir: ./-chdir=x", 2, "take it for an option"),
    ("roots:\n  - {dir: a, name: ../b}", 2, "outside the repository"),
    ("roots:\n  - {dir: a, name: (rules)}", 2, "cannot be used"),
    ("roots:\n  - {dir: a, workspace: ../b}", 2, "cannot be used"),
    ("roots:\n  - {dir: a, version: '~> 1.5'}", 2, "Write one version"),
    ("roots:\n  - dir: a\n    var_files:\n      - ../ok\n      - ../../no", 5, "outside the repository"),
    ("roots:\n  - {dir: a, watch: ['../../**']}", 2, "outside the repository"),
    ("roots:\n  - {dir: a, backend_config: [-x=1]}", 2, "neither a file nor key=value"),
    ("roots:\n  - {dir: a, inputs: {vpc: net}}", 2, "'upstream.output'"),
    ("roots:\n  - {dir: a, depends_on: a}", 2, "depend on itself"),
    ("roots:\n  - dir: a\n  - dir: a/", 3, "Another root is already called 'a'"),
    ("roots:\n  - dir: a\n    plan: [x]", 3, "needs its own 'apply'"),
    ("roots:\n  - {dir: a, plan: x, apply: y, tool: tofu}", 2, "has no effect"),
    ("roots:\n  - {dir: a, per_wave: true}", 2, "its own 'plan' and 'apply'"),
    ("waves:\n  - {name: a, targets: x}\n  - {name: a, targets: y}", 3, "Another stage"),
    ("members:\n  - {name: a/b, targets: x}", 2, "part of a status's name"),
    ("members:\n  - {name: a--, targets: x}", 2, "part of a status's name"),
    (build_hook_yaml("command: 'a | b'"), 3, "without a shell"),
    (build_hook_yaml("command: [make lint]"), 3, "Put a comma between"),
    (build_hook_yaml("command: [./notify]", "before-apply"), 3, "Move it into .wavegate/"),
    (build_hook_yaml("command: []"), 3, "'command' is empty"),
    (build_hook_yaml("command: [x, {plan}]"), 3, "Put it in quotes"),
    (build_hook_yaml("command: [x, --config=.wavegate/x]"), 3, "would not be taken from the rules in force"),
    (build_hook_yaml("command: [.wavegate/../x]"), 3, "would not be taken from the rules in force"),
    (build_hook_yaml("command: [x, '{plans}']"), 3, "Did you mean {plan}?"),
    (build_hook_yaml("command: [x, '{root}']"), 3, "needs 'per_root: true'"),
    (build_hook_yaml("command: [x, '{plan}'], per_root: true", "before-plan"), 3, "has no {plan} yet"),
    (build_hook_yaml("command: [x, '{plan}'], per_root: true", "after-apply"), 3, "not kept for a retry"),
    (build_hook_yaml("command: x, on_failure: approve", "after-gate"), 3, "the gate has decided"),
    (
        build_hook_yaml("command: x, on_failure: approve, rule: cots") + "\napprovals: [{name: cost}]",
        3,
        "Did you mean 'cost'?",
    ),
    (build_hook_yaml("command: x, rule: cost") + "\napprovals: [{name: cost}]", 3, "needs 'on_failure: approve'"),
    (build_policy_yaml("changes.exists(c, "), 3, "not valid CEL"),
    (build_policy_yaml("chnages.size() > 0"), 3, "Unknown name 'chnages'. Did you mean 'changes'?"),
    (build_policy_yaml('root.startWith("a")'), 3, "Did you mean 'startsWith'?"),
    (build_policy_yaml('changes.exists(c, c.tpye == "a")'), 3, "Did you mean 'type'?"),
    (build_policy_yaml('pull_request.autor == "a"'), 3, "Did you mean 'author'?"),
    (build_policy_yaml('changes.exists(c, c.after.acl == "a")'), 3, 'Write c.after("some.attribute")'),
    (
        build_policy_yaml('changes.exists(c, c.action in ["delete", "destroy"])'),
        3,
        "No change has the action 'destroy'",
    ),
    (build_policy_yaml("1 + " * 2000 + "1"), 3, "longer than 4000"),
]


@pytest.mark.parametrize(
    ("text", "line", "expected_text"), INVALID_CONFIGS, ids=[str(number) for number in range(len(INVALID_CONFIGS))]
)
def test_invalid_config_reports_line_and_cause(text, line, expected_text):
    diagnostic = expect_single_diagnostic(load_config_text, text)
    assert (diagnostic.file, diagnostic.line) == ("wavegate.yml", line)
    assert expected_text in diagnostic.message


def test_non_utf8_file_is_rejected():
    assert "UTF-8" in expect_single_diagnostic(load_config, FULL_CONFIG.encode("utf-16")).message


EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
EXPONENTIAL_MERGES = "a0: &a0 {x: y}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("#" * 600_000, "larger than 512 KiB"),
        ("a: " + "[" * 100_000, "levels deep"),
        ("a: &a [*a]", "levels deep"),
        (EXPONENTIAL_ALIASES, "aliases expanded"),
        (EXPONENTIAL_MERGES, "aliases expanded"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 500}]", "aliases expanded"),
    ],
    ids=["size", "depth", "cycle", "aliases", "merges", "long-alias"],
)
def test_size_and_depth_limits_are_enforced(text, expected_text):
    assert expected_text in expect_single_diagnostic(load_config_text, text).message


@given(
    st.lists(
        st.tuples(st.integers(0, len(FULL_CONFIG)), st.integers(0, 12), st.text(":-[]{}&*!#'\"\n <~?%a1", max_size=3)),
        max_size=3,
    )
)
def test_corrupted_file_loads_or_reports_a_valid_line(edits):
    text = FULL_CONFIG
    for start, length, insert in edits:
        text = text[:start] + insert + text[start + length :]
    diagnostics = ()
    try:
        assert isinstance(load_config_text(text), Config)
    except ConfigError as error:
        diagnostics = error.diagnostics
    assert all(1 <= diagnostic.line <= text.count("\n") + 1 and diagnostic.message for diagnostic in diagnostics)


SERVER_CONFIG = b"""\
roles:
  security: [Ann, "@acme/security"]
floors:
  - repos: ["Acme/*"]
    approvals:
      - {targets: ["prod/**"], any: [{roles: [security]}, {count: 2, roles: [codeowners, "@bob"]}]}
  - repos: "**"
    approvals: [{count: 1}]
"""


def test_floor_rules_expand_roles():
    server = load_server_config(SERVER_CONFIG, "server.yml")
    alternatives = (Quorum(roles=("@ann", "team:acme/security")), Quorum(count=2, roles=("codeowners", "@bob")))
    assert server.get_floor_rules("acme/Infra") == (
        ApprovalRule(targets=("prod/**",), any=alternatives),
        ApprovalRule(),
    )
    assert server.get_floor_rules("other/group/infra") == (ApprovalRule(),)
    assert load_server_config(b"", "server.yml").get_floor_rules("acme/infra") == ()


@pytest.mark.parametrize(
    ("old", "new", "line", "expected_text"),
    [
        (b"[security]", b"[platform]", 6, "Unknown role 'platform'"),
        (b"floors", b"floor", 3, "Did you mean 'floors'?"),
        (b'"**"', b'"*"', 7, "matches no 'owner/name'"),
        (b"{count: 1}", b"{name: a, on_hold: true}", 8, "always applies"),
    ],
)
def test_invalid_server_config_reports_line_and_cause(old, new, line, expected_text):
    diagnostic = expect_single_diagnostic(load_server_config, SERVER_CONFIG.replace(old, new), "server.yml")
    assert (diagnostic.file, diagnostic.line) == ("server.yml", line)
    assert expected_text in diagnostic.message
