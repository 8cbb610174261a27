"""Tests how earlier merges, takeovers and disqualified reviewers are reported."""

from dataclasses import replace

from bot.core.approvals.writers import Authorship, CommitAuthors
from bot.core.change_set import diff_files
from bot.core.rollouts.model import Deployment
from bot.core.rollouts.unapplied_changes import IncludedChange
from bot.core.roots.patch import ChangedFileSummary
from bot.core.status.rollout_view import RolloutView
from bot.core.status.tracked_thread import ChangeHistory
from bot.render.comments import list_due_comments
from bot.render.note.body import render_note
from bot.render.pages.dashboard import build_gate_summaries
from bot.render.pages.json_reports import build_rollout_report
from bot.render.statuses import collect_statuses
from forges.model import CommitIdentity, User
from tests.support.builders.gate_builder import build_input_change
from tests.support.builders.view_builder import (
    BASE,
    HEAD,
    MERGED,
    USERS,
    build_merged_view,
    build_open_view,
    build_planning_view,
)

DEPLOYMENT = Deployment("merge", "main", BASE, MERGED, MERGED, "patch", 1)


def test_note_lists_earlier_changes_and_the_code_of_those_that_passed_no_gate():
    code_changes = diff_files({"prod/run.sh": b"true\n"}, {"prod/run.sh": b"true\necho unreviewed\n"})
    changes = (
        IncludedChange(DEPLOYMENT, "pull/5", ("prod",), (), unpassed_stages=("dev",), rejecter_logins=("second",)),
        IncludedChange(DEPLOYMENT, "pull/6", ("prod",), ("prod",), code_changes=code_changes),
    )
    view = build_open_view({"prod": build_input_change()}, included_changes=changes)
    (summary,) = build_gate_summaries([view])
    for text in (render_note(view, 65_536), summary.report):
        assert f"- In `prod`: #6 (commit `{MERGED[:10]}`), which ⚠️ **never passed a gate**." in text
        assert "which passed its gate. It has **not passed** stage `dev`. It is rejected by `second`" in text
        assert "! update prod/run.sh\n~ content:\n    true\n+   echo unreviewed" in text
    assert [change["unpassed_stages"] for change in summary.decision["earlier_changes"]] == [["dev"], []]
    gitlab_view = replace(view, thread=replace(view.thread, repo="gitlab:acme/infra"))
    assert "!5 (commit" in render_note(gitlab_view, 65_536)


def build_takeover_view(state, dev_state):
    view = build_open_view({"dev": build_input_change("kept"), "prod": build_input_change("obsolete")})
    view = build_merged_view(view, state, {"dev": dev_state, "prod": "superseded"})
    rollout = view.rollouts[0].rollout
    steps = {**rollout.steps, "prod": replace(rollout.steps["prod"], plan=None, superseded_by="pull request 8")}
    return replace(view, rollouts=(RolloutView(replace(rollout, steps=steps)),))


def test_older_merge_reports_the_roots_that_were_taken_over():
    view = build_takeover_view("failed", "failed")
    note = render_note(view, 65_536)
    assert "with 0 of 1 root done" in note
    assert "| `prod` | none here | taken over by pull request 8 |" in note
    assert ("kept" in note, "obsolete" in note) == (True, False)
    ((_, comment),) = list_due_comments(view)
    assert comment in note
    assert comment.endswith("to `prod`. The other roots stay here, with their approvals.")

    view = build_takeover_view("done", "applied")
    assert collect_statuses(view)[-1].description == "Applied 1 root. Partly superseded by pull request 8"
    assert [root["superseded_by"] for root in build_rollout_report(view.rollouts[0], [])["roots"]] == [
        None,
        "pull request 8",
    ]


def test_reviewer_whose_suggestion_is_accepted_is_notified_before_the_plan_finishes():
    view = build_planning_view(build_open_view({"app": build_input_change()}), [])
    users = USERS["author"], USERS["reviewer"], User(99, "formatter[bot]")
    author, *co_authors = (CommitIdentity(f"{user.id}@example.com", user) for user in users)
    commit = CommitAuthors(HEAD, author, None, tuple(co_authors), ChangedFileSummary(has_code=True))
    history = ChangeHistory(Authorship((commit,)), initial_writer_ids=(USERS["author"].id,))
    view = replace(view, thread=replace(view.thread, state=replace(view.thread.state, history=history)))
    ((_, comment),) = list_due_comments(view)
    assert comment.startswith("@reviewer You can no longer approve")
    assert f"you co-authored `{HEAD[:10]}`" in comment
