from bot.core.plans.findings import HookResult
from bot.render.text.closed_files import append_closed_files

PATHS = ["lib/a.sh", "lib/b.sh"]


def test_only_files_in_the_error_or_a_hook_output_are_named():
    assert "Closed to applies: lib/a.sh. " in append_closed_files("cannot open ../lib/a.sh", PATHS)
    hook_result = HookResult("before-apply", "check", ("app",), "failed", "b.sh: not found")
    assert "Closed to applies: lib/b.sh. " in append_closed_files("The hook failed.", PATHS, [hook_result])


def test_access_error_without_a_name_lists_the_first_files():
    message = append_closed_files("Permission denied", list("123456"))
    assert "Closed to applies: 1, 2, 3, 4, 5 and 1 more. " in message


def test_unrelated_error_is_unchanged():
    assert append_closed_files("quota exceeded", PATHS) == "quota exceeded"
