import pytest

from bot.core.config.placeholders import (
    MissingPlaceholderValueError,
    OptionLikeValueError,
    find_placeholders,
    substitute_placeholders,
)


def test_placeholders_are_found_once_in_order():
    assert find_placeholders(["{dir}/{root}", "${plan}", "%{wave}", "{dir}", "{a b}"]) == ["dir", "root"]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("{dir}/{root}.json", "app/{dir}.json"),
        ("${dir} %{dir}", "${dir} %{dir}"),
        ("{print}", "{print}"),
        ("--name={option}", "--name=-rf"),
    ],
)
def test_substitution_is_single_pass_and_preserves_other_braces(argument, expected):
    assert substitute_placeholders([argument], {"dir": "app", "root": "{dir}", "option": "-rf"}) == [expected]


def test_reserved_name_without_value_is_rejected():
    with pytest.raises(MissingPlaceholderValueError, match=r"\{plan\} has no value") as raised:
        substitute_placeholders(["check", "{plan}"], {}, reserved_names=["plan"])
    assert raised.value.name == "plan"


def test_value_that_would_become_an_option_is_rejected():
    with pytest.raises(OptionLikeValueError, match=r"\{root\} is '-rf'"):
        substitute_placeholders(["rm", "{root}"], {"root": "-rf"})
