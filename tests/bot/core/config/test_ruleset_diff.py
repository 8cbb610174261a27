from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.config.codeowners import UNREADABLE_OWNER
from bot.core.config.model import ApprovalRule, Config
from bot.core.config.ruleset import is_rule_file, load_ruleset, parse_ruleset, read_rule_files
from bot.core.config.ruleset_diff import build_planning_config, find_altered_rules, has_same_rules
from tests.support.builders.sample_rules import encode_files, expect_single_diagnostic, load_config_text

RULES = """\
roles: {platform: [ann, bob], finance: [cy], idle: [dee]}
approvals:
  - {name: base, count: 1}
  - {name: prod, targets: ["prod/**"], count: 2, roles: [platform]}
  - {name: owned, targets: ["shared/**"], roles: [codeowners]}
  - {name: sealed, targets: [vault], sealed: true}
  - {name: cost, on_hold: true, roles: [finance]}
roots:
  - {dir: app, name: prod/app, tool: terraform, workspace: prod}
  - {dir: web, name: prod/web}
  - {dir: vault, plan: [.wavegate/plan], apply: [./apply]}
  - {dir: dev/app, version: 1.10}
waves:
  - {name: live, targets: ["prod/**"], gate: manual}
policy:
  - {id: keep, when: destructive, then: deny}
hooks:
  after-plan:
    - {command: [check], targets: ["prod/**"], on_failure: approve, rule: cost}
"""
FILES = {
    "wavegate.yml": RULES,
    "CODEOWNERS": "/shared/ @ann\n",
    ".wavegate/allowed_signers": "ann ssh-ed25519 AAAA\n",
    ".wavegate/plan": "#!/bin/sh\n",
}
LABELS = {
    "prod/app": ("prod/app", "app"),
    "prod/web": ("prod/web", "web"),
    **{name: (name,) for name in ("prod/net", "shared/dns", "vault", "dev/app")},
}
ALL_RULE_NAMES = "base prod owned sealed cost"


def edit_rule_file(old, new, file="wavegate.yml"):
    text = FILES.get(file, "")
    assert old in text
    return encode_files({**FILES, file: text.replace(old, new, 1) if old else text + new})


def build_tree(files, links=()):
    files = encode_files(files)
    return SimpleNamespace(files=dict.fromkeys([*files, *links], "id"), links=dict(links), read_file=files.__getitem__)


def test_only_rule_files_are_read():
    other_paths = [
        "main.tf",
        "envs/wavegate.yml",
        "wavegate.schema.json",
        ".github/workflows/wavegate.yml",
        "a/CODEOWNERS",
    ]
    assert not any(map(is_rule_file, other_paths))
    assert read_rule_files(build_tree({**FILES, **dict.fromkeys(other_paths, "")})) == encode_files(FILES)


def test_no_files_give_the_default_ruleset():
    ruleset = parse_ruleset({})
    assert (ruleset.config, ruleset.signers, ruleset.has_rego, ruleset.find_owners("a")) == (
        Config(),
        "",
        False,
        (),
    )
    assert has_same_rules({}, {"wavegate.yml": b"version: 1\n"})


def test_rego_test_files_are_not_policies():
    assert not parse_ruleset({".wavegate/policy/a_test.rego": b""}).has_rego
    assert parse_ruleset({".wavegate/policy/aws/a.rego": b""}).has_rego


@pytest.mark.parametrize(
    "path",
    [
        *("wavegate.yaml", "Wavegate.yml", ".wavegate.yml", "wavegate.yml.txt", "wave-gate.yml", "wavegate.json"),
        *(".github/wavegate.yml", ".wavegate/config.yml", ".Wavegate/hook", ".wavegate", ".wavegate/policies/a.rego"),
    ],
)
def test_misnamed_rule_file_is_rejected(path):
    assert expect_single_diagnostic(parse_ruleset, read_rule_files(build_tree({path: "version: 1"}))).file == path


@pytest.mark.parametrize("path", ["wavegate.yml", ".wavegate", ".wavegate/hook", ".github/CODEOWNERS"])
def test_symlinked_rule_file_is_rejected(path):
    diagnostic = expect_single_diagnostic(parse_ruleset, read_rule_files(build_tree({}, {path: "elsewhere"})))
    assert (diagnostic.file, "symbolic link" in diagnostic.message) == (path, True)


@pytest.mark.parametrize(
    ("missing_path", "line", "expected_text"),
    [
        ("CODEOWNERS", 5, "there is none"),
        (".wavegate/allowed_signers", 6, "lists no key"),
        (".wavegate/plan", 11, "no file"),
    ],
)
def test_missing_required_file_is_reported(missing_path, line, expected_text):
    diagnostic = expect_single_diagnostic(
        parse_ruleset, encode_files({path: text for path, text in FILES.items() if path != missing_path})
    )
    assert (diagnostic.line, expected_text in diagnostic.message) == (line, True)


@pytest.mark.parametrize(
    "edit",
    [
        ("", "# a comment\n"),
        ("[ann, bob]", "['@Ann',   bob]"),
        ("{name: base, count: 1}", "name: base"),
        ("workspace: prod", "workspace: live, var_files: [a.tfvars], depends_on: [vault], watch: ['*.json']"),
        ("version: 1.10", "inputs: {id: vault.id}, backend_config: [key=a], name: development"),
        ("roots:\n", "roots:\n  - {dir: prod/new, name: prod/newer, workspace: a}\n"),
        ("/shared/ @ann", "# DNS\r\n/shared/    @Ann # she knows", "CODEOWNERS"),
        ("", "\n# spare\n", ".wavegate/allowed_signers"),
    ],
)
def test_comments_layout_and_code_keys_do_not_change_rules(edit):
    assert has_same_rules(encode_files(FILES), edit_rule_file(*edit))
    assert find_altered_rules(parse_ruleset(encode_files(FILES)), parse_ruleset(edit_rule_file(*edit)), LABELS) == ()


@pytest.mark.parametrize(
    ("edit", "expected_names"),
    [
        (("count: 2", "count: 1"), "prod"),
        (('targets: ["shared/**"]', "targets: [none]"), "owned"),
        (("  - {name: sealed, targets: [vault], sealed: true}\n", ""), "sealed"),
        (("approvals:\n", "approvals:\n  - {targets: [new], count: 3}\n"), ""),
        (("[ann, bob]", "[ann, bob, eve]"), "prod"),
        (("[cy]", "[eve]"), "cost"),
        (("[dee]", "[eve]"), ""),
        (("@ann", "@eve", "CODEOWNERS"), "owned"),
        (("", "* @eve", ".github/CODEOWNERS"), "owned"),
        (("AAAA", "BBBB", ".wavegate/allowed_signers"), "sealed"),
        (("", "bots: [dee]"), ALL_RULE_NAMES),
        (("", "ignore: [docs]"), ALL_RULE_NAMES),
        (("", "approval_lifetime: 300d"), ALL_RULE_NAMES),
        (("", "overriders: [eve]"), ALL_RULE_NAMES),
        (("", "apply: record"), ALL_RULE_NAMES),
        (("then: deny", "then: warn"), ALL_RULE_NAMES),
        (("policy:\n", "policy:\n  - {id: all, when: 'true', then: allow}\n"), "base"),
        (("policy:\n", "policy:\n  - {id: more, when: 'true', then: hold}\n"), ""),
        (("", "exclude: [prod/net]"), "base prod"),
        (("", "exclude: [examples]"), "base"),
        (("gate: manual", "gate: never"), "base prod"),
        (("tool: terraform", "tool: tofu"), "base prod"),
        (("tool: terraform, ", ""), "base prod"),
        (("roots:\n", "roots:\n  - {dir: prod/net, plan: a, apply: b}\n"), "base prod"),
        (("roots:\n", "roots:\n  - {dir: app, name: twin, workspace: prod}\n"), "base prod"),
        (("name: prod/web", "name: dev/web"), "base prod"),
        (("[./apply]", "[./other]"), "base sealed"),
        (("", "evil\n", ".wavegate/plan"), "base prod sealed cost"),
        (("[check]", "['true']"), "base prod cost"),
        (("", "  before-apply: [{command: [x], targets: [shared/dns]}]\n"), "base owned"),
    ],
    ids=str,
)
def test_edit_alters_expected_rules(edit, expected_names):
    assert not has_same_rules(encode_files(FILES), edit_rule_file(*edit))
    altered_rules = find_altered_rules(parse_ruleset(encode_files(FILES)), parse_ruleset(edit_rule_file(*edit)), LABELS)
    assert " ".join(rule.name for rule in altered_rules) == expected_names


@pytest.mark.parametrize(
    ("policy", "rego"),
    [("policy: [{id: a, when: 'root == \"live\"', then: deny}]", ""), ("", 'deny if data.wavegate.root == "live"')],
)
def test_root_name_is_a_rule_if_a_policy_reads_it(policy, rego):
    def build_files(name):
        return encode_files(
            {"wavegate.yml": f"roots: [{{dir: app, name: {name}}}]\n{policy}", ".wavegate/policy/a.rego": rego}
        )

    assert not has_same_rules(build_files("live"), build_files("other"))


def test_any_change_to_active_rego_alters_every_rule():
    before = edit_rule_file("", "package main", ".wavegate/policy/a.rego")
    after = {**before, ".wavegate/policy/exceptions.rego": b"package main"}
    assert not has_same_rules(before, after)
    assert len(find_altered_rules(parse_ruleset(before), parse_ruleset(after), LABELS)) == 5


@pytest.mark.parametrize("shebang", ["#!/bin/sh\r\n", "\ufeff#!/bin/sh\n"])
def test_script_with_crlf_or_bom_is_rejected(shebang):
    assert (
        "LF line endings"
        in expect_single_diagnostic(parse_ruleset, edit_rule_file("#!/bin/sh\n", shebang, ".wavegate/plan")).message
    )


def test_invalid_rules_equal_only_identical_files():
    invalid_files = {"wavegate.yml": b"a: ["}
    assert has_same_rules(invalid_files, dict(invalid_files))
    assert not has_same_rules(invalid_files, {})
    assert not has_same_rules({}, {"wavegate.yaml": b""})


def build_planning_roots(old, new):
    config, deferred_roots = build_planning_config(load_config_text(RULES), load_config_text(RULES.replace(old, new)))
    return {root.root_name: root for root in config.roots}, deferred_roots


def test_planning_config_combines_proposed_roots_and_active_rules():
    config, deferred_roots = build_planning_config(
        load_config_text(RULES), load_config_text(RULES.replace("workspace: prod", "workspace: x") + "exclude: app")
    )
    assert (config.roots[0].workspace, config.exclude, deferred_roots) == ("x", (), frozenset())


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("tool: terraform", "tool: tofu", "prod/app"),
        ("tool: terraform, ", "", "prod/app"),
        ("tool: terraform, workspace: prod", "plan: a, apply: b", "prod/app"),
        ("name: prod/app, tool: terraform", "name: other", "other"),
        ("dir: app, name: prod/app, tool: terraform", "dir: moved, name: prod/app", "prod/app"),
        ("roots:\n", "roots:\n  - {dir: app, name: twin}\n", "twin"),
    ],
)
def test_root_keeps_its_active_tool(old, new, name):
    roots, deferred_roots = build_planning_roots(old, new)
    assert (roots[name].tool, roots[name].plan) == ("terraform", ())
    assert name in deferred_roots


def test_removed_root_entry_is_deferred_by_directory_name():
    assert "app" in build_planning_roots("  - {dir: app, name: prod/app, tool: terraform, workspace: prod}\n", "")[1]


def test_new_command_root_is_retained_and_deferred():
    roots, deferred_roots = build_planning_roots("roots:\n", "roots:\n  - {dir: db, plan: a, apply: b}\n")
    assert (roots["db"].plan, deferred_roots) == (("a",), {"db"})


entries = st.fixed_dictionaries(
    {"dir": st.sampled_from("abc")},
    optional={"name": st.sampled_from("abcd"), "tool": st.sampled_from(["tofu", "terraform"])},
)
configs = st.lists(entries, max_size=3, unique_by=lambda entry: entry.get("name", entry["dir"])).map(
    lambda roots: Config(roots=roots)
)


@given(configs, configs)
def test_root_that_is_not_deferred_uses_the_active_tool(active, proposed):
    config, deferred_roots = build_planning_config(active, proposed)
    for root in (root for root in config.roots if root.root_name not in deferred_roots):
        same_name_tools = [old.tool for old in active.roots if old.root_name == root.root_name]
        same_directory_tools = [old.tool for old in active.roots if old.dir == root.dir]
        assert root.tool == next(iter(same_name_tools), None)
        assert not any(same_directory_tools) or root.tool in same_directory_tools


@given(st.lists(st.text("ab/*?[]{},.-!^:()|+@", min_size=1, max_size=12), min_size=1, max_size=3))
def test_comparison_does_not_raise_for_arbitrary_globs(targets):
    proposed = {"wavegate.yml": f"roots: [{{dir: a, name: b}}]\napprovals: [{{targets: {targets}}}]".encode()}
    assert not has_same_rules({}, proposed)


def create_owner_lookup(text, file="CODEOWNERS", forge=None):
    return parse_ruleset({file: text.encode()}, forge).find_owners


def test_last_matching_codeowners_entry_applies():
    find_owners = create_owner_lookup(
        "\ufeff* @Ann\r\n/prod/ @Acme/SRE Bob@Example.com # note\r\n/prod/free\r\nmy\\ dir/ @cy\r\nnet/dns @dee"
    )
    assert find_owners("main.tf") == find_owners("a/net/dns/main.tf") == (("ann",),)
    assert find_owners("prod/app/main.tf") == (("team:acme/sre", "bob@example.com"),)
    assert find_owners("prod/free/main.tf") == ()
    assert find_owners("a/my dir/main.tf") == (("cy",),)


def test_gitlab_sections_are_matched_independently():
    find_owners = create_owner_lookup(
        "*.tf @ann\n[DB] @acme/dba\ndb/sql/\n^[Docs] @dee\n*\n[Net][1] @cy\n/net/\n[db]\n/db/sql/old/ @bob\n"
    )
    assert find_owners("a/db/sql/main.tf") == (("ann",), ("team:acme/dba",))
    assert find_owners("db/sql/old/x.sql") == (("bob",),)
    assert find_owners("net/README") == (("cy",),)
    assert find_owners("README") == ()


def test_codeowners_precedence_depends_on_the_forge():
    files = {".github/CODEOWNERS": b"* @hub", "CODEOWNERS": b"a/b @lab"}
    assert parse_ruleset(files, "github").find_owners("x/a/b") == (("hub",),)
    assert parse_ruleset(files, "gitlab").find_owners("x/a/b") == (("lab",),)


@pytest.mark.parametrize(
    ("file", "text", "expected_text"),
    [
        (".gitea/CODEOWNERS", "prod @ann", "regular expressions"),
        ("CODEOWNERS", "prod/.* @ann", "may be a regular expression"),
        ("docs/CODEOWNERS", "(dev|prod)/main.tf @ann", "may be a regular expression"),
        ("CODEOWNERS", "!dev @ann", "cannot be negated"),
        ("CODEOWNERS", "prod ann", "is not an owner"),
        ("CODEOWNERS", "a[b @ann", "bracket"),
        (".gitlab/CODEOWNERS", "[Prod][2] @ann", "number of approvals"),
        (".gitlab/CODEOWNERS", "* @@maintainer", "GitLab role"),
    ],
)
def test_ambiguous_codeowners_is_rejected_if_a_rule_uses_it(file, text, expected_text):
    diagnostic = expect_single_diagnostic(
        parse_ruleset, encode_files({file: text, "wavegate.yml": "approvals: [{roles: codeowners}]"})
    )
    assert (diagnostic.file, diagnostic.line, expected_text in diagnostic.message) == (file, 1, True)
    assert create_owner_lookup(text, file)("prod/main.tf") == ((UNREADABLE_OWNER,),)


def test_load_ruleset_returns_defaults_and_problems_for_invalid_files():
    files = {"wavegate.yml": b"bots: [a]\nzzz: 1"}
    ruleset = load_ruleset(files, 7, "gitlab")
    assert (ruleset.config, ruleset.files, ruleset.id, ruleset.forge) == (Config(), files, 7, "gitlab")
    assert "Unknown key 'zzz'" in ruleset.problems[0]


def test_invalid_proposed_rules_alter_the_floor_if_rego_is_active():
    files, floor = {".wavegate/policy/a.rego": b"package main"}, (ApprovalRule(),)
    proposed = load_ruleset(files | {"wavegate.yml": b"a: ["})
    assert find_altered_rules(load_ruleset(files), proposed, {}, floor) == floor
