import hashlib
import json
from pathlib import Path

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given
from hypothesis import strategies as st

from ledger.keys import SigningKey
from ledger.lines import Head, sign_line
from ledger.store import Ledger, LedgerError
from ledger.verification import Checkpoint, read_key_history
from tests.support.builders.ledger_builder import INFRA, SECRET, START_TIME, LedgerBuilder, parse_lines, verify_lines

SAMPLE = Path(__file__).parent / "samples" / "format-1.jsonl"
SAMPLE_KEY = "ed25519:35d5041ba52482c89d3ae4f695799d28094b1223b65b230b8765e7bf474a524b"


def parse_head(text):
    line = json.loads(text)
    return Head(line["seq"], line["hash"])


def forge_line(key, previous_text, chain=INFRA, kind="act", data=None):
    return sign_line(
        key, previous_text and parse_head(previous_text), chain, kind, data or {"forged": True}, timestamp=START_TIME
    )[1].encode()


def test_frozen_sample_of_format_1_verifies():
    result = verify_lines(SAMPLE.read_bytes().splitlines(), SAMPLE_KEY)
    assert (result.line_count, len(result.keys.keys), result.filters) == (7, 2, None)


def test_master_secret_derives_sample_key():
    assert SigningKey(SECRET, 1).public_key == SAMPLE_KEY


def test_documented_algorithm_verifies_lines_independently(sample_ledger):
    for line in parse_lines(sample_ledger.export_lines()):
        line_hash, signature = line.pop("hash"), bytes.fromhex(line.pop("signature"))
        assert hashlib.sha256(rfc8785.dumps(line)).hexdigest() == line_hash
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(line["key"].removeprefix("ed25519:")))
        key.verify(signature, f"wavegate-ledger:{line_hash}".encode())


def test_reserialized_json_verifies(sample_ledger):
    reserialized_texts = [
        json.dumps(line, sort_keys=True).encode() for line in parse_lines(sample_ledger.export_lines())
    ]
    assert verify_lines(reserialized_texts, sample_ledger.get_signing_key().public_key).line_count == 6


@pytest.mark.parametrize(
    ("order", "expected_error"),
    [
        ("1 2 4 5 6 7 8", "Line 3 .* removed or moved"),
        ("1 3 4 5 6 7 8", "Line 2 .* removed or moved"),
        ("1 2 4 3 5 6 7 8", "Line 3 .* removed or moved"),
        ("1 2 3 3 4 5 6 7 8", "Line 4 .* duplicated"),
        ("1 2 3 4 6 5 7 8", "Line 6 .* out of order"),
        ("2 3 4 5 6 7 8", "Line 1 .* keys chain is missing"),
        ("1 1 2 3 4 5 6 7 8", "Line 2 .* duplicated"),
        ("1 2 1 3 4 5 6 7 8", "Line 3 .* out of order"),
        ("1 2 3 4 6 7 8", "Line 7 .* lines were removed"),
        ("1 2 3 4 5 8", "Line 6 .* lines were removed"),
        ("1 2 3 4 5 6 7 8 8", "Line 9 .* after the closing export line"),
        ("1 2 3 4 5", "line 5 are valid.*the file was truncated"),
        ("", "no lines"),
    ],
)
def test_missing_duplicate_or_reordered_line_is_reported(sample_ledger, order, expected_error):
    texts = sample_ledger.export_lines()
    with pytest.raises(LedgerError, match=expected_error):
        verify_lines(
            [texts[int(line_number) - 1] for line_number in order.split()], sample_ledger.get_signing_key().public_key
        )


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        (b"Alice", b"Mallory", "does not match its hash"),
        (b'{"at"', b'{"people":["mallory"],"at"', "'people' twice"),
        (b'{"at"', b'{"note":"unsigned","at"', "'note' is missing, unknown or malformed"),
        (b'"format":1', b'"format":2', "not in format 1"),
        (b'"format":1', b'"format":true', "'format' is missing, unknown or malformed"),
        (b'"}', b"", "not one complete JSON object"),
        (b'"Zo', b'"\xffZo', "in UTF-8"),
        (b'"data":', b'"data":' + b"[" * 100_000, "not one complete JSON object"),
        (b'"seq":3', b'"seq":' + b"9" * 5000, "not one complete JSON object"),
        (b'"by":', b'"n":NaN,"by":', "no canonical JSON form"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_edited_line_is_reported(sample_ledger, old, new, expected_error):
    texts = sample_ledger.export_lines()
    texts[3] = texts[3].replace(old, new)
    with pytest.raises(LedgerError, match=f"^Line 4 .*{expected_error}"):
        verify_lines(texts, sample_ledger.get_signing_key().public_key)


def test_edit_with_recomputed_hash_fails_signature_check(sample_ledger):
    texts = sample_ledger.export_lines()
    line = json.loads(texts[3]) | {"people": ["mallory"]}
    hashed_fields = {name: value for name, value in line.items() if name not in ("hash", "signature")}
    texts[3] = json.dumps(line | {"hash": hashlib.sha256(rfc8785.dumps(hashed_fields)).hexdigest()}).encode()
    with pytest.raises(LedgerError, match=r"Line 4 .* signature is not valid"):
        verify_lines(texts, sample_ledger.get_signing_key().public_key)


@given(st.data())
def test_any_changed_byte_is_reported_at_its_line(data):
    texts = SAMPLE.read_bytes().splitlines()
    index = data.draw(st.integers(0, len(texts) - 1))
    text = bytearray(texts[index])
    text[data.draw(st.integers(0, len(text) - 1))] ^= data.draw(st.integers(1, 255))
    texts[index] = bytes(text)
    with pytest.raises(LedgerError, match=f"^Line {index + 1} "):
        verify_lines(texts, SAMPLE_KEY)


def test_validly_signed_line_from_forked_history_is_detected(sample_ledger):
    texts = sample_ledger.export_lines()
    texts[2] = forge_line(sample_ledger.get_signing_key(), texts[1])
    with pytest.raises(LedgerError, match=r"Line 4 .* prev is not the hash of the previous line"):
        verify_lines(texts, sample_ledger.get_signing_key().public_key)


def test_other_installations_ledger_fails_against_trusted_key(sample_ledger):
    other_builder = LedgerBuilder(ledger=Ledger(b"stranger")).add_sample_lines()
    assert verify_lines(other_builder.export_lines()).line_count == 6
    for trusted in (sample_ledger.get_signing_key().public_key, verify_lines(sample_ledger.export_lines()).keys):
        with pytest.raises(LedgerError, match="Line 1 is bad"):
            verify_lines(other_builder.export_lines(), trusted)
    with pytest.raises(LedgerError, match=r"Line 2 .* not a key of this ledger"):
        verify_lines(
            [sample_ledger.export_lines()[0], *other_builder.export_lines()[1:]],
            sample_ledger.get_signing_key().public_key,
        )
    with pytest.raises(LedgerError, match=r"Line 8 .* not the active key"):
        verify_lines(
            [*sample_ledger.export_lines()[:-1], forge_line(other_builder.get_signing_key(), None, "export", "export")],
            sample_ledger.get_signing_key().public_key,
        )


@pytest.mark.parametrize("template", ["{hash}", "{short}", "{seq}:{short}", "line {seq}, `{hash}`", " {upper}… "])
def test_checkpoint_detects_truncated_chain(sample_ledger, template):
    truncated_export = sample_ledger.export_lines()
    head = sample_ledger.append_line()
    checkpoint_text = template.format(hash=head.hash, short=head.hash[:12], upper=head.hash[:16].upper(), seq=head.seq)
    sample_ledger.append_line()
    assert verify_lines(sample_ledger.export_lines(), heads=[checkpoint_text]).matched_checkpoints == ((INFRA, head),)
    with pytest.raises(LedgerError, match="chain was truncated"):
        verify_lines(truncated_export, heads=[checkpoint_text])


def test_checkpoint_requires_minimum_length_and_matching_seq(sample_ledger):
    head = sample_ledger.append_line()
    with pytest.raises(LedgerError, match="at least the first 12"):
        Checkpoint.parse_text(head.hash[:11])
    with pytest.raises(LedgerError, match="chain was truncated"):
        verify_lines(sample_ledger.export_lines(), heads=[f"{head.seq + 1}:{head.hash}"])


def test_any_one_key_verifies_all_generations(sample_ledger):
    keys = [sample_ledger.get_signing_key().public_key]
    for chain in (INFRA, "gitlab:new/comer"):
        keys.append(sample_ledger.rotate_key())
        sample_ledger.append_line(chain)
    for key in keys:
        result = verify_lines(sample_ledger.export_lines(), key)
        assert (result.line_count, result.keys.keys) == (8, keys)


def test_lines_signed_by_retired_key_are_rejected(sample_ledger):
    retired_key = sample_ledger.get_signing_key()
    sample_ledger.rotate_key()
    key_lines, infra_lines, web_lines = (texts := sample_ledger.export_lines())[:3], texts[3:7], texts[7:9]
    for lines, expected_error in [
        ([*infra_lines, forge_line(retired_key, infra_lines[-1]), *web_lines], "Line 8 .* retired"),
        ([*infra_lines, *web_lines, forge_line(retired_key, None, "gitlab:new/comer")], "Line 10 .* retired"),
        ([*infra_lines[:3], forge_line(retired_key, infra_lines[2]), *web_lines], "Line 7 .* history was rewritten"),
        (
            [forge_line(retired_key, key_lines[-1], "keys", "handover", {"to": retired_key.public_key, "heads": {}})],
            "Line 4 .* not a handover signed by the active key",
        ),
        ([*infra_lines[:3], *web_lines], "'gitea:acme/infra' was truncated before seq 4"),
    ]:
        with pytest.raises(LedgerError, match=expected_error):
            verify_lines([*key_lines, *lines], retired_key.public_key, is_export=False)


def test_handover_accepts_only_its_named_key(sample_ledger):
    sample_ledger.rotate_key()
    other_key, texts = SigningKey(b"stranger", 2), sample_ledger.export_lines()
    with pytest.raises(LedgerError, match=r"Line 3 .* that the handover names"):
        verify_lines([*texts[:2], forge_line(other_key, texts[1], "keys", "key")], other_key.public_key)
    with pytest.raises(LedgerError, match="keys chain is missing after line 2"):
        verify_lines(texts[:2])


def test_omitted_rotation_is_detected_by_new_key_and_key_history(sample_ledger):
    original_export, forged_builder = sample_ledger.export_lines(), LedgerBuilder().add_sample_lines()
    forged_builder.append_line(data={"forged": True})
    new_key = sample_ledger.rotate_key()
    key_history = read_key_history(sample_ledger.export_lines()[:3], new_key)
    assert verify_lines(original_export, key_history).line_count == 6
    with pytest.raises(LedgerError, match=r"Line 6 .* retired"):
        verify_lines(forged_builder.export_lines(), key_history)
    with pytest.raises(LedgerError, match="not among the signing keys"):
        verify_lines(forged_builder.export_lines(), new_key)


def test_every_line_is_replayed_and_gates_are_counted(sample_ledger):
    sample_ledger.append_line(kind="gate")
    kinds = []
    assert verify_lines(sample_ledger.export_lines(), replay=lambda kind, data: kinds.append(kind)).gate_count == 1
    assert kinds == [line["kind"] for line in parse_lines(sample_ledger.export_lines())]
    with pytest.raises(LedgerError, match=r"Line 6 .* does not follow from its facts: nobody approved\.$"):
        verify_lines(
            sample_ledger.export_lines(), replay=lambda kind, data: "nobody approved" if kind == "gate" else None
        )
    with pytest.raises(LedgerError, match=r"Line 6 .* cannot be replayed"):
        verify_lines(sample_ledger.export_lines(), replay=lambda kind, data: data["facts"] if kind == "gate" else None)


def test_key_and_extract_lines_must_precede_repository_lines(sample_ledger):
    full_export, extract = sample_ledger.export_lines(), sample_ledger.export_lines(repos=(INFRA,))
    sample_ledger.rotate_key()
    with pytest.raises(LedgerError, match=r"Line 3 .* keys chain must come first"):
        verify_lines([*full_export[:2], *sample_ledger.export_lines()[1:3]], is_export=False)
    with pytest.raises(LedgerError, match=r"Line 3 .* duplicated or out of order\.$"):
        verify_lines([*full_export[:2], extract[1]])


def test_line_over_size_limit_is_rejected_before_parsing(sample_ledger, monkeypatch):
    texts = sample_ledger.export_lines()
    monkeypatch.setattr("ledger.lines.MAX_LINE_BYTES", 2**20)
    with pytest.raises(LedgerError, match="Line 2 is bad: it is longer than 1 MiB"):
        verify_lines([texts[0], b"x" * (2**20 + 1)])
    with pytest.raises(LedgerError, match="cannot be recorded: it is longer than 1 MiB"):
        sample_ledger.append_line(data={"text": "x" * 2**20})
