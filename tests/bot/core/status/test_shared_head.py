from itertools import permutations, product

from bot.core.status.shared_head import HeadStatuses, select_worst_status
from bot.render.statuses import StatusUpdate, combine_head_status
from forges.model import CommitStatus
from tests.support.builders.view_builder import HEAD, build_open_view

CONTEXT = "wavegate/approval"


def build_head_statuses(number, state):
    statuses = (CommitStatus("wavegate/plan", "failure", ""), CommitStatus(CONTEXT, state, f"from {number}"))
    return HeadStatuses(number, number, statuses if state else None)


def test_worst_status_is_selected_in_any_order():
    for states in product(("success", "pending", "failure", None), repeat=3):
        pull_requests = [build_head_statuses(number, state) for number, state in enumerate(states)]
        ((number, status),) = {select_worst_status(CONTEXT, order) for order in permutations(pull_requests)}
        expected_state = "failure" if "failure" in states else "success" if set(states) == {"success"} else "pending"
        assert (status.state if status else "pending") == expected_state == (states[number] or "pending")


def test_combined_status_keeps_its_prefix_and_reason_within_the_length_limit():
    thread = build_open_view({}).thread
    update = StatusUpdate(HEAD, CommitStatus(CONTEXT, "pending", "Waiting " + "x" * 130), (7,))
    combined = combine_head_status(update, thread, [build_head_statuses(9, "success")])
    assert combined.pull_request_numbers == (7, 9)
    assert len(combined.status.description) <= 140
    assert combined.status.description.startswith("Waiting")
    assert combined.status.description.endswith("(#7: the worst of #7 and #9, which share this commit)")


def test_unevaluated_pull_request_makes_the_shared_status_pending():
    update = StatusUpdate(HEAD, CommitStatus(CONTEXT, "success", "Approved"), (7,))
    combined = combine_head_status(update, build_open_view({}).thread, [build_head_statuses(9, None)])
    assert combined.status.state == "pending"
