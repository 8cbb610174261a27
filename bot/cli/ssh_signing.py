"""Signs with the user's SSH key or agent. `ssh-keygen` signs, so this process never reads the private key."""

import subprocess
import tempfile
from pathlib import Path

DEFAULT_KEY_FILE_NAMES = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")


class SigningError(Exception):
    pass


def sign_with_ssh(text: bytes, namespace: str, key_file: Path | None) -> str:
    """Return the armored signature of `text`. `key_file` is a private key, or the public key of one in the agent."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Pass `text` in a file, so that standard input remains available for a passphrase or PIN.
        message_file = Path(temporary_directory, "seal")
        message_file.write_bytes(text)
        key_file = key_file or _find_default_key(Path(temporary_directory))
        argv = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", str(key_file.absolute()), str(message_file)]
        try:
            subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
        except FileNotFoundError:
            raise SigningError("Sealing needs ssh-keygen, from OpenSSH 8.2 or later, on PATH.") from None
        except subprocess.CalledProcessError:
            raise SigningError(f"ssh-keygen could not sign with the key {key_file}.") from None
        return message_file.with_suffix(".sig").read_text()


def _find_default_key(temporary_directory: Path) -> Path:
    """Return the agent's only key, else the only key in ~/.ssh. Raise `SigningError` for none or several."""
    agent_keys = _list_agent_keys()
    if len(agent_keys) == 1:
        public_key_file = temporary_directory / "agent.pub"
        public_key_file.write_text(agent_keys[0] + "\n")
        return public_key_file
    if agent_keys:
        raise SigningError(
            f"Your SSH agent holds {len(agent_keys)} keys: give --key the .pub file of one (`ssh-add -L` prints them)."
        )
    key_files = [path for name in DEFAULT_KEY_FILE_NAMES if (path := Path.home() / ".ssh" / name).exists()]
    if len(key_files) == 1:
        return key_files[0]
    if key_files:
        raise SigningError(f"You have several SSH keys: give --key one of {', '.join(map(str, key_files))}.")
    raise SigningError("There is no SSH key in your agent or in ~/.ssh: give one with --key.")


def _list_agent_keys() -> list[str]:
    try:
        result = subprocess.run(["ssh-add", "-L"], capture_output=True, text=True, errors="replace", check=True)
    except FileNotFoundError, subprocess.CalledProcessError:
        return []
    return [line for line in result.stdout.splitlines() if "-cert-" not in line.partition(" ")[0]]
