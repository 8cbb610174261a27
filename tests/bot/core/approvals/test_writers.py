"""The writers of a change, its patch id, and the commits that it was merged as."""

from bot.core.approvals.writers import (
    NO_COMMIT,
    Authorship,
    CommitAuthors,
    HeadUpdate,
    deduplicate_pushes,
    exclude_later_pushes,
    find_unknown_pusher_heads,
    find_writers,
    parse_co_author_emails,
    select_branch_pushes,
)
from bot.core.rollouts.merge_detection import GitCommit, find_merge_commit, find_pre_merge_tip
from bot.core.roots.patch import (
    MAX_UNREAD_FILE_COUNT,
    ChangedFileSummary,
    compute_patch_id,
    list_code_files,
    list_differing_paths,
    summarize_changed_files,
)
from forges.model import CommitIdentity, Push, User
from tests.support.builders.gate_builder import ADMIN, ANN, AUTHOR, BOB, READER

CODE, NOTHING, README = (
    ChangedFileSummary(has_code=True),
    ChangedFileSummary(has_code=False),
    ChangedFileSummary(False, ("README.md",)),
)


def build_commit_authors(sha, author, committer=None, co_authors=(), changed=CODE):
    def build_identity(user):
        return CommitIdentity(f"{user.login}@example.com", user)

    return CommitAuthors(
        sha,
        build_identity(author),
        committer and build_identity(committer),
        tuple(map(build_identity, co_authors)),
        changed,
    )


def get_contributions(commits=(), head_updates=(), code_files=()):
    matches = find_writers(AUTHOR, Authorship(tuple(commits), tuple(head_updates)), code_files)
    return {writer.user.login if writer.user else writer.email: writer.contribution for writer in matches}


def test_every_kind_of_contributor_is_a_writer():
    unlinked = [CommitAuthors(sha, CommitIdentity(f"{sha}@elsewhere.example", None), None, (), CODE) for sha in "xy"]
    assert get_contributions(
        [build_commit_authors("a", ANN, BOB, [READER]), *unlinked], [HeadUpdate(ADMIN, NO_COMMIT, "a", CODE)]
    ) == {
        "author": "opened",
        "admin": "pushed",
        "ann": "authored",
        "reader": "co-authored",
        "bob": "committed",
        "x@elsewhere.example": "authored",
        "y@elsewhere.example": "authored",
    }


def test_rebase_exempts_committer_but_not_author():
    rebase = HeadUpdate(BOB, "a", "b", NOTHING, added_commits=("b",))
    assert get_contributions([build_commit_authors("b", ANN, BOB)], [rebase]).keys() == {"author", "ann"}
    assert get_contributions([build_commit_authors("b", BOB, BOB, changed=NOTHING)], [rebase]).keys() == {"author"}


def test_file_author_is_a_writer_only_if_a_root_reads_it():
    arguments = (
        [build_commit_authors("b", ANN, changed=README)],
        [HeadUpdate(BOB, "a", "b", README, added_commits=("b",))],
    )
    assert get_contributions(*arguments).keys() == {"author"}
    assert get_contributions(*arguments, code_files=["README.md"]).keys() == {"author", "ann", "bob"}


def test_force_push_preserves_writers():
    before = Authorship((build_commit_authors("a", ANN),), (HeadUpdate(BOB, NO_COMMIT, "a", CODE),), "a")
    after = before.merge_with(
        Authorship((build_commit_authors("b", AUTHOR),), (HeadUpdate(AUTHOR, "a", "b", CODE),), "b")
    )
    assert (after.head, get_contributions(after.commits, after.head_updates).keys()) == ("b", {"author", "ann", "bob"})


def test_co_author_parsing_ignores_case_and_whitespace():
    message = "Fix\r\n\r\n  CO-AUTHORED-BY : Ann <Ann@Example.com>\r\nCo-authored-by: b@x.io, c@x.io\r\nCc: d@x.io"
    assert parse_co_author_emails(message) == ("ann@example.com", "b@x.io", "c@x.io")


def test_pushes_of_a_reused_branch_name_are_excluded():
    head_updates = [(ANN, NO_COMMIT, "old"), (BOB, NO_COMMIT, "a"), (AUTHOR, "a", "b"), (ADMIN, NO_COMMIT, "later")]
    pushes = [Push("fix", *update) for update in head_updates]
    assert select_branch_pushes(pushes, "b") == pushes[1:3]
    assert select_branch_pushes(pushes[:3], "not-in-the-history-yet") == pushes[1:3]


def test_pushes_are_deduplicated_per_pusher():
    reported_pushes = [Push("fix", ANN, NO_COMMIT, "a"), Push("fix", ANN, None, "a"), Push("fix", BOB, None, "a")]
    pushes = deduplicate_pushes([*reported_pushes, Push("fix", ADMIN, None, "b")])
    assert [(push.pusher, push.before) for push in pushes] == [(ANN, NO_COMMIT), (BOB, NO_COMMIT), (ADMIN, "a")]


def test_pushes_before_a_start_head_are_excluded():
    head_updates = [(ANN, NO_COMMIT, "old"), (BOB, "old", "base"), (AUTHOR, "base", "a")]
    pushes = [Push("fix", *update) for update in head_updates]
    assert select_branch_pushes(pushes, "a", ["base"]) == pushes[2:]
    assert select_branch_pushes([pushes[0], pushes[2]], "a", ["base"]) == pushes[2:]
    assert select_branch_pushes(pushes[:2], "a", ["base"]) == []


def test_pushes_after_the_head_are_deferred_unless_they_return_to_it():
    pushes = [Push("fix", ANN, before, after) for before, after in ("bc", "ab", "cd", "db")]
    assert exclude_later_pushes(pushes[:3], "b") == pushes[1:2]
    assert exclude_later_pushes(pushes, "b") == pushes


def test_squash_exempts_its_pusher_as_author():
    squash = HeadUpdate(BOB, "a", "b", NOTHING, added_commits=("b",))
    assert get_contributions([build_commit_authors("b", BOB, BOB, [ANN])], [squash]).keys() == {"author", "ann"}


def find_unknown_heads(*updates):
    head_updates = tuple(HeadUpdate(*update) for update in updates)
    return find_unknown_pusher_heads(Authorship((), head_updates, head_updates[-1].head), ())


def test_pusher_is_unknown_only_if_an_unattributed_update_changed_the_patch():
    first = ANN, NO_COMMIT, "a", CODE
    assert find_unknown_heads(first, (None, "a", "b", CODE)) == ("b",)
    assert find_unknown_heads(first, (User(0, "ghost"), "a", "b", CODE)) == ("b",)
    assert find_unknown_heads(first, (None, "a", "b", CODE), (BOB, "a", "b", CODE)) == ()
    assert find_unknown_heads(first, (None, "a", "b", README)) == ()
    assert find_unknown_heads(first, (None, "a", "c", CODE), (BOB, "a", "b", CODE), (BOB, "b", "c", CODE)) == ()


def test_later_pushes_do_not_hide_an_unknown_pusher():
    first = None, NO_COMMIT, "a", CODE
    assert find_unknown_heads(first, (ANN, "a", "b", CODE)) == ("a",)
    assert find_unknown_heads(first, (ANN, "a", "b", NOTHING), (ANN, "b", "a", NOTHING)) == ("a",)


def test_code_files_are_the_read_files_and_the_rule_files():
    paths = ["README.md", "src/main.go", "app/main.tf", ".wavegate/notes.md"]
    assert list_code_files(paths, {"app/main.tf", "app/other.tf"}) == (".wavegate/notes.md", "app/main.tf")
    assert summarize_changed_files(["README.md"], {"app/main.tf"}) == README
    assert summarize_changed_files(["README.md"], {"README.md"}) == CODE
    assert summarize_changed_files([str(index) for index in range(MAX_UNREAD_FILE_COUNT + 1)], ()) == CODE


def test_patch_id_depends_only_on_both_versions_of_the_code_files():
    patch_id = compute_patch_id({"a.tf": "1"}, {"a.tf": "2"}, ["a.tf"])
    assert compute_patch_id({"a.tf": "1"}, {"a.tf": "2", "README.md": "1"}, ["a.tf"]) == patch_id
    assert compute_patch_id({"a.tf": "1"}, {"a.tf": "3"}, ["a.tf"]) != patch_id
    assert compute_patch_id({"a.tf": "0"}, {"a.tf": "2"}, ["a.tf"]) != patch_id


def test_removing_a_file_changes_the_patch():
    assert list_differing_paths({"a.tf": "1", "b.tf": "1"}, {"a.tf": "1"}) == {"b.tf"}


def build_commit(sha, *parents, subject=None):
    return GitCommit(sha, parents, "ann@example.com", "ann@example.com", 0, subject or sha)


def test_direct_push_before_a_merge_is_not_part_of_the_merge():
    branch_commits, direct_push = [build_commit("a", "cursor"), build_commit("b", "a")], build_commit("stray", "cursor")
    commits_by_method = {
        "merge": [*branch_commits, direct_push, build_commit("tip", "stray", "b")],
        "squash": [direct_push, build_commit("tip", "stray")],
        "rebase": [
            direct_push,
            build_commit("copy", "stray", subject="a"),
            build_commit("tip", "copy", subject="b\n\nReviewed-on: x"),
        ],
        "squash-over-a-lookalike": [build_commit("stray", "cursor", subject="a"), build_commit("tip", "stray")],
    }
    for method, new_commits in commits_by_method.items():
        assert (
            find_pre_merge_tip("tip", branch_commits, {entry.sha: entry for entry in new_commits}, "cursor") == "stray"
        ), method
    fast_forwarded = [direct_push, build_commit("a", "stray"), build_commit("b", "a")]
    assert (
        find_pre_merge_tip("b", fast_forwarded[1:], {entry.sha: entry for entry in fast_forwarded}, "cursor") == "stray"
    )


def test_last_of_identical_rebased_commits_is_the_merge_commit():
    branch_commits = [build_commit("a", "cursor", subject="Fix"), build_commit("b", "a", subject="Fix")]
    new_commits = [build_commit("one", "cursor", subject="Fix"), build_commit("two", "one", subject="Fix")]
    assert [
        find_merge_commit(reported_sha, branch_commits, new_commits) for reported_sha in ("b", "one", "elsewhere")
    ] == ["two", "one", None]
