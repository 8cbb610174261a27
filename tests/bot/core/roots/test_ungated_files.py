from bot.core.config.ruleset import parse_ruleset
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.snapshot import create_snapshot
from bot.core.roots.ungated_files import ClosedFiles, select_closed_files
from tests.support.builders.sample_rules import encode_files
from tests.support.builders.tree_builder import MemoryTree, build_remote_state, build_s3_backend

RULE_FILES = {"wavegate.yml": "ignore: [docs]", ".wavegate/active": "", ".wavegate/edited": "old"}
FILES = {
    **RULE_FILES,
    ".wavegate/edited": "new",
    "app/main.tf": build_s3_backend("app") + build_remote_state('"net"'),
    "net/main.tf": build_s3_backend("net"),
    "unit/terragrunt.hcl": "",
    "unit/main.tf": build_s3_backend("unit"),
    **dict.fromkeys(["app/README.md", "docs/a.png", "lib/x.sh"], ""),
}


def select_for_root(name):
    """Return the closed files for the root `name`, if every file has an ungated change."""
    rules = parse_ruleset(encode_files(RULE_FILES))
    snapshot = create_snapshot(MemoryTree(FILES), rules)
    return select_closed_files([*FILES, "deleted.sh"], [AffectedRoot(snapshot.layout.roots[name], ())], snapshot, rules)


def test_files_that_the_wave_does_not_read_are_closed():
    assert select_for_root("app") == ClosedFiles(
        unreadable={"lib/x.sh", ".wavegate/edited"},
        removed={"app/README.md", "docs/a.png", "unit/terragrunt.hcl", "unit/main.tf"},
    )


def test_terragrunt_gets_no_unreadable_file():
    closed_files = select_for_root("unit")
    assert not closed_files.unreadable
    assert "lib/x.sh" in closed_files.removed
