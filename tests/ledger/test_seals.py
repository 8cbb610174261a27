"""Creates and verifies seals with real OpenSSH."""

import base64
import hashlib
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import typer
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from sshsig.binary_io import SshReader
from sshsig.sshsig import SshsigSignature, ssh_dearmor_sshsig, ssh_enarmor_sshsig
from typer.testing import CliRunner

from bot.cli.seal import seal_approval as seal_command
from bot.core.commands import parser as command_parser
from ledger.seals import NAMESPACE, Claim, check_seal, compute_seal_fingerprint, encode_seal, format_statement

NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)
DIGEST = "1a2b3c4d5e6f" + "0" * 52
CLAIM = Claim("gitea", "acme/infra", "pull/7", "wave 2", DIGEST, "alice")
STATEMENT = format_statement(CLAIM, NOW + timedelta(days=1))
KEY_TYPES = {
    "ed25519": ["ed25519"],
    "other": ["ed25519"],
    "rsa": ["rsa", "-b", "2048"],
    "weak": ["rsa", "-b", "1024"],
    **{f"p{bits}": ["ecdsa", "-b", str(bits)] for bits in (256, 384, 521)},
}
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


class SshKeyDirectory:
    def __init__(self, directory):
        self.directory = directory
        for name, key_type in KEY_TYPES.items():
            subprocess.run(
                ["ssh-keygen", "-q", "-N", "", "-C", "a note", "-f", directory / name, "-t", *key_type], check=True
            )

    def read_public_key(self, name="ed25519"):
        return (self.directory / f"{name}.pub").read_text().strip()

    def build_allowed_signers(self, name="ed25519"):
        return f"alice {self.read_public_key(name)}\n"

    def sign_text(self, name="ed25519", text=STATEMENT, namespace=NAMESPACE, options=()):
        argv = ["ssh-keygen", "-Y", "sign", "-n", namespace, "-f", self.directory / name, *options]
        return ssh_dearmor_sshsig(subprocess.run(argv, input=text, capture_output=True, check=True).stdout)

    def create_seal(self, name="ed25519", text=STATEMENT, **options):
        return encode_seal(text, self.sign_text(name, text, **options))


@pytest.fixture(scope="module")
def keys(openssh, tmp_path_factory):
    return SshKeyDirectory(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def valid_seal(keys):
    return keys.create_seal()


def is_accepted_by_openssh(signature, signers, directory):
    (directory / "signers").write_text(signers)
    (directory / "sig").write_text(ssh_enarmor_sshsig(signature))
    argv = ["ssh-keygen", "-Y", "verify", "-n", NAMESPACE, "-I", "alice", "-f", "signers", "-s", "sig"]
    argv.append(f"-Overify-time={NOW:%Y%m%d%H%M%S}")
    return subprocess.run(argv, input=STATEMENT, cwd=directory, capture_output=True).returncode == 0


def encode_ssh_fields(*parts):
    """Return `parts`, which are byte strings and positive integers, in SSH wire format."""
    parts = [part.to_bytes(part.bit_length() // 8 + 1) if isinstance(part, int) else part for part in parts]
    return b"".join(len(part).to_bytes(4) + part for part in parts)


@pytest.mark.parametrize("name", ["ed25519", "rsa", "p256", "p384", "p521"])
def test_signature_of_each_key_type_covers_only_its_statement(keys, name):
    signature = keys.sign_text(name)
    assert check_seal(encode_seal(STATEMENT, signature), CLAIM, keys.build_allowed_signers(name), NOW) is None
    extended_seal = encode_seal(format_statement(CLAIM, NOW + timedelta(days=9)), signature)
    assert (
        check_seal(extended_seal, CLAIM, keys.build_allowed_signers(name), NOW)
        == "the seal's signature does not match its text"
    )


@pytest.mark.parametrize("key_type", [b"sk-ssh-ed25519@openssh.com", b"sk-ecdsa-sha2-nistp256@openssh.com"])
def test_security_key_verification_matches_openssh(openssh, tmp_path, key_type):
    """The security key is simulated, and real ssh-keygen confirms that the simulation follows the protocol."""
    flags_and_counter = b"\x01" + (7).to_bytes(4)
    wrapper = b"SSHSIG" + encode_ssh_fields(NAMESPACE.encode(), b"", b"sha512", hashlib.sha512(STATEMENT).digest())
    signed_data = hashlib.sha256(b"ssh:").digest() + flags_and_counter + hashlib.sha256(wrapper).digest()
    if b"ed25519" in key_type:
        private_key = ed25519.Ed25519PrivateKey.generate()
        public_key, value = (
            encode_ssh_fields(key_type, private_key.public_key().public_bytes_raw(), b"ssh:"),
            private_key.sign(signed_data),
        )
    else:
        private_key = ec.generate_private_key(ec.SECP256R1())
        point = private_key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        public_key = encode_ssh_fields(key_type, b"nistp256", point, b"ssh:")
        value = encode_ssh_fields(*decode_dss_signature(private_key.sign(signed_data, ec.ECDSA(hashes.SHA256()))))
    signature = b"SSHSIG\0\0\0\1" + encode_ssh_fields(
        public_key, NAMESPACE.encode(), b"", b"sha512", encode_ssh_fields(key_type, value) + flags_and_counter
    )
    signers = f"alice {key_type.decode()} {base64.b64encode(public_key).decode()}\n"
    for candidate_signature, is_valid in ((signature, True), (signature[:-1] + b"\x08", False)):
        assert is_accepted_by_openssh(candidate_signature, signers, tmp_path) is is_valid
        assert (check_seal(encode_seal(STATEMENT, candidate_signature), CLAIM, signers, NOW) is None) is is_valid


@pytest.mark.parametrize(
    ("attribute", "name", "other"),
    [
        ("forge", "forge", "github"),
        ("repo", "repo", "acme/web"),
        ("change", "change", "issue/7"),
        ("gate", "gate", "plan"),
        ("digest", "digest", DIGEST[:-1] + "1"),
        ("user", "person", "bob"),
    ],
)
def test_seal_is_rejected_if_any_claim_field_differs(keys, valid_seal, attribute, name, other):
    denial_reason = check_seal(valid_seal, replace(CLAIM, **{attribute: other}), f"* {keys.read_public_key()}", NOW)
    assert denial_reason == f"the seal is for the {name} {getattr(CLAIM, attribute)}, not {other}"


def test_login_and_repository_are_case_insensitive(keys, valid_seal):
    assert (
        check_seal(valid_seal, replace(CLAIM, user="Alice", repo="Acme/Infra"), f"ALICE {keys.read_public_key()}", NOW)
        is None
    )


def test_seal_is_rejected_from_its_expiry_time(keys, valid_seal):
    assert check_seal(valid_seal, CLAIM, keys.build_allowed_signers(), NOW + timedelta(days=1, seconds=-1)) is None
    denial_reason = check_seal(valid_seal, CLAIM, keys.build_allowed_signers(), NOW + timedelta(days=1))
    assert denial_reason == "the seal expired at 2027-01-03 12:00:00 UTC"


def test_other_namespace_weak_key_and_crlf_statement_are_rejected(keys):
    assert "namespace wavegate-seal" in check_seal(
        keys.create_seal(namespace="git"), CLAIM, keys.build_allowed_signers(), NOW
    )
    assert "fewer than 2048 bits" in check_seal(
        keys.create_seal("weak"), CLAIM, keys.build_allowed_signers("weak"), NOW
    )
    assert "line feed alone" in check_seal(
        keys.create_seal(text=STATEMENT.replace(b"\n", b"\r\n")), CLAIM, keys.build_allowed_signers(), NOW
    )


@pytest.mark.parametrize(
    ("lines", "expected_reason"),
    [
        ("bob,alice KEY", None),
        ('"bob,alice" KEY', None),
        ("al?c* KEY", None),
        ("# staff\r\n\r\n  alice\tKEY\r\n", None),
        ('alice namespaces="git,wavegate-*" KEY', None),
        ('alice valid-after="20270101",valid-before="20270104" KEY', None),
        ('alice valid-before="20260101" KEY\nalice KEY', None),
        ("alice OTHER\nbroken\nalice KEY", None),
        ("", "is not listed for alice"),
        ("# alice KEY", "is not listed for alice"),
        ("bob KEY\nalice OTHER", "is not listed for alice"),
        ("alice@example.com KEY", "is not listed for alice"),
        ("*,!alice KEY", "is not listed for alice"),
        ("[a]lice KEY", "is not listed for alice"),
        ('alice namespaces="git" KEY', "is not allowed the namespace wavegate-seal"),
        ('alice namespaces="*,!wavegate-seal" KEY', "is not allowed the namespace wavegate-seal"),
        ('alice valid-after="202701040930" KEY', "is not valid until 2027-01-04 09:30 UTC"),
        ('alice valid-before="20270101" KEY', "stopped being valid at 2027-01-01 00:00 UTC"),
        ("alice cert-authority KEY", "is listed as a certificate authority, which cannot seal"),
        ('\nalice valid-before="soon" KEY', "is not listed for alice (line 2 there cannot be read)"),
        ('alice unknown="1" KEY', "is not listed for alice (line 1 there cannot be read)"),
    ],
)
def test_allowed_signers_semantics_match_openssh(keys, valid_seal, tmp_path, lines, expected_reason):
    signers = (
        re.sub("KEY|OTHER", lambda word: keys.read_public_key("ed25519" if word[0] == "KEY" else "other"), lines) + "\n"
    )
    assert is_accepted_by_openssh(keys.sign_text(), signers, tmp_path) is (expected_reason is None)
    for file_content in (signers, "\ufeff" + signers):
        denial_reason = check_seal(valid_seal, CLAIM, file_content, NOW)
        assert denial_reason is None if expected_reason is None else denial_reason.endswith(f" {expected_reason}")


@pytest.mark.parametrize(
    ("part", "value", "reason"),
    [
        ("hash_algo", b"md5", "a hash other than"),
        ("signature", encode_ssh_fields(b"ssh-rsa", b"sha1"), "too weak"),
        ("public_key", encode_ssh_fields(b"ssh-rsa-cert-v01@openssh.com"), "a certificate"),
    ],
)
def test_weak_algorithms_and_certificates_are_rejected_with_reason(keys, part, value, reason):
    envelope = SshsigSignature(keys.sign_text("rsa"))
    setattr(envelope, part, value)
    assert reason in check_seal(encode_seal(STATEMENT, bytes(envelope)), CLAIM, keys.build_allowed_signers("rsa"), NOW)


def test_claim_cannot_add_lines_to_the_signed_text():
    with pytest.raises(ValueError, match="cannot be written"):
        format_statement(replace(CLAIM, user="alice\nperson: bob"), NOW)


def test_equivalent_seals_have_same_fingerprint(keys):
    signature = keys.sign_text("p256")
    malleated_signature = SshsigSignature(signature)
    algorithm, numbers = (reader := SshReader(malleated_signature.signature)).read_string(), reader.read_string_pkt()
    malleated_signature.signature = encode_ssh_fields(
        algorithm, encode_ssh_fields(numbers.read_mpint(), P256_ORDER - numbers.read_mpint())
    )
    equivalent_seals = {
        encode_seal(STATEMENT, signature),
        encode_seal(STATEMENT, signature) + "==",
        encode_seal(STATEMENT, signature + b"trailing"),
        encode_seal(STATEMENT, bytes(malleated_signature)),
        keys.create_seal("p256", options=["-Ohashalg=sha256"]),
        keys.create_seal("p256", STATEMENT.replace(b"alice", b"Alice")),
    }
    assert [check_seal(seal, CLAIM, keys.build_allowed_signers("p256"), NOW) for seal in equivalent_seals] == [None] * 6
    assert len({compute_seal_fingerprint(seal) for seal in equivalent_seals}) == 1
    assert compute_seal_fingerprint(keys.create_seal("p256", format_statement(CLAIM, NOW))) != compute_seal_fingerprint(
        equivalent_seals.pop()
    )


@pytest.mark.parametrize("name", ["ed25519", "rsa", "p256"])
def test_corrupted_seal_is_rejected_or_has_same_fingerprint(keys, name):
    original_seal = keys.create_seal(name)

    @given(st.integers(0, len(original_seal) - 1), st.integers(0, 40), st.text("A/9.=é ", max_size=3))
    def check_corrupted_seal(start, length, inserted):
        seal = original_seal[:start] + inserted + original_seal[start + length :]
        denial_reason, is_same = (
            check_seal(seal, CLAIM, keys.build_allowed_signers(name), NOW),
            compute_seal_fingerprint(seal) == compute_seal_fingerprint(original_seal),
        )
        assert is_same if denial_reason is None else denial_reason.startswith(("the seal", "in allowed_signers"))

    check_corrupted_seal()
    assert "longer than" in check_seal(original_seal * 100, CLAIM, keys.build_allowed_signers(name), NOW)


def test_markdown_rendering_preserves_seal(keys):
    seal = keys.create_seal("rsa")
    assert re.fullmatch(r"[A-Za-z0-9+/.]+", seal)
    assert MarkdownIt().enable("strikethrough").renderInline(seal) == seal


def test_documented_script_creates_valid_seal(keys, tmp_path):
    documentation = (Path(__file__).parents[2] / "docs" / "ledger.md").read_text()
    [script] = re.findall(r"```sh\n(cat > seal\.txt.*?)```", documentation, re.DOTALL)
    script = script.replace("~/.ssh/id_ed25519", str(keys.directory / "ed25519"))
    seal = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    digest = re.search(r"digest: (\w+)", script)[1]
    assert check_seal(seal, replace(CLAIM, digest=digest), keys.build_allowed_signers(), NOW) is None


def run_seal(*options, arguments=("gitea:acme/infra", "pull/7", DIGEST)):
    app = typer.Typer()
    app.command()(seal_command)
    return CliRunner().invoke(app, [*arguments, "--as", "alice", *map(str, options)], catch_exceptions=False)


def parse_approval_command(result):
    assert result.exit_code == 0, result.stderr
    [command] = command_parser.parse_commands(result.stdout)
    return command


@pytest.fixture
def add_agent_key(openssh, monkeypatch):
    # tmp_path may exceed the length limit of a Unix socket path.
    with tempfile.TemporaryDirectory() as directory:
        argv = ["ssh-agent", "-d", "-a", f"{directory}/agent"]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            monkeypatch.setenv("SSH_AUTH_SOCK", f"{directory}/agent")
            while process.poll() is None and subprocess.run(["ssh-add", "-l"], capture_output=True).returncode == 2:
                pass
            yield lambda key: subprocess.run(["ssh-add", "-q", key], check=True)
            process.terminate()


def test_seal_command_prints_parsable_approval(keys):
    result = run_seal("--wave", 2, "--key", keys.directory / "rsa", "--expires", "30m")
    command, now = parse_approval_command(result), datetime.now(UTC)
    assert result.stdout == f"/wavegate approve wave 2 1a2b3c4d5e6f {command.seal}\n"
    assert check_seal(command.seal, CLAIM, keys.build_allowed_signers("rsa"), now) is None
    assert "expired" in check_seal(command.seal, CLAIM, keys.build_allowed_signers("rsa"), now + timedelta(minutes=30))


def test_seal_command_defaults_to_plan_gate_and_single_home_key(keys, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "no SSH key" in run_seal().stderr
    (tmp_path / ".ssh").mkdir()
    shutil.copy(keys.directory / "ed25519", tmp_path / ".ssh/id_ed25519")
    command = parse_approval_command(run_seal())
    assert command.wave is None
    assert (
        check_seal(command.seal, replace(CLAIM, gate="plan"), keys.build_allowed_signers(), datetime.now(UTC)) is None
    )
    shutil.copy(keys.directory / "rsa", tmp_path / ".ssh/id_rsa")
    assert "several SSH keys" in run_seal().stderr


def test_seal_command_signs_with_ssh_agent(keys, add_agent_key, tmp_path):
    add_agent_key(keys.directory / "p256")
    assert (
        check_seal(
            parse_approval_command(run_seal("--wave", 2)).seal,
            CLAIM,
            keys.build_allowed_signers("p256"),
            datetime.now(UTC),
        )
        is None
    )
    add_agent_key(keys.directory / "rsa")
    ambiguous_result = run_seal()
    assert (ambiguous_result.exit_code, "holds 2 keys" in ambiguous_result.stderr) == (1, True)
    public_key_path = shutil.copy(keys.directory / "rsa.pub", tmp_path)
    seal = parse_approval_command(run_seal("--wave", 2, "--key", public_key_path)).seal
    assert check_seal(seal, CLAIM, keys.build_allowed_signers("rsa"), datetime.now(UTC)) is None


def test_seal_command_prints_nothing_for_unusable_key(keys, tmp_path, monkeypatch):
    results = [
        run_seal("--key", keys.directory / "weak"),
        run_seal("--key", shutil.copy(keys.directory / "rsa.pub", tmp_path)),
    ]
    monkeypatch.setenv("PATH", str(tmp_path))
    results.append(run_seal("--key", keys.directory / "rsa"))
    for result, reason in zip(results, ["fewer than 2048 bits", "could not sign", "needs ssh-keygen"], strict=True):
        assert (result.exit_code, result.stdout, reason in result.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["acme/infra", "pull/7", DIGEST], "FORGE:REPO"),
        (["gitea:acme/infra\nperson: bob", "pull/7", DIGEST], "FORGE:REPO"),
        (["gitea:acme/infra", "7", DIGEST], "CHANGE"),
        (["gitea:acme/infra", "pull/7", DIGEST[:12]], "DIGEST"),
        (["gitea:acme/infra", "pull/7", DIGEST, "--expires", "24"], "--expires"),
        (["gitea:acme/infra", "pull/7", DIGEST, "--expires", "366d"], "--expires"),
    ],
)
def test_seal_command_names_invalid_argument(openssh, arguments, name):
    result = run_seal(arguments=arguments)
    assert result.exit_code == 2
    assert f"Invalid value for {name}" in re.sub(r"\x1b\[[\d;]*m", "", result.stderr)
