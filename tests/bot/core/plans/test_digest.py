import hashlib

import rfc8785
from hypothesis import example, given
from hypothesis import strategies as st

from bot.core.change_set import ChangeSet, Leaf, ResourceChange, fingerprint_leaves
from bot.core.plans.digest import compute_digest


@given(st.dictionaries(st.text(), st.text(min_size=1), max_size=4), st.integers(0, 10**9))
@example({"\U0001f30a": "\x7f\u2028\b", "\ufb33": '"\\/\x1f'}, 0)
def test_digest_is_sha256_of_rfc8785_json(texts, index):
    def build_change(text):
        return ResourceChange(text, "type", "replace", (Leaf((text, index), None, text),), create_first=True)

    def build_expected_json(text):
        leaves = [[[text, index], None, text]]
        return {"type": "type", "leaves": leaves, "create_first": True, "address": text, "action": "replace"}

    document = {"plans": {root: [build_expected_json(text)] for root, text in texts.items()}, "patch": "patch"}
    plans = {root: ChangeSet((build_change(text),)) for root, text in texts.items()}
    assert compute_digest("patch", plans) == hashlib.sha256(rfc8785.dumps(document)).hexdigest()


def test_digest_of_a_change_with_every_field_is_stable():
    leaves = (Leaf(("tags", "é", 0), '"a"', "unknown"),)
    change = ResourceChange(
        "thing.a", "thing", "replace", leaves, "id-1", True, (("tags",),), "thing.old", "import-1", "1a2b3c4d", True
    )
    expected_digest = "ecda1c6d13686d2c368c7cb1730cd039605857e0e33abe838a78eabdfb845e56"
    assert compute_digest("patch", {"app": ChangeSet((change,)), "dns": ChangeSet()}) == expected_digest


def test_stored_leaf_fingerprints_are_stable():
    assert fingerprint_leaves([(("tags", "é", 0), '"a"')]) == "28aae3b0 efce78256f377d78dd65"
