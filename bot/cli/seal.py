"""`wavegate seal`: runs on a reviewer's own machine, and needs no server settings."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer
lazy from sshsig.sshsig import ssh_dearmor_sshsig

from bot.cli.common import exit_with_error, print_json
lazy from bot.cli.ssh_signing import SigningError, sign_with_ssh
lazy from bot.core.plans.digest import shorten_digest
lazy from ledger import seals, ssh

_DURATION_UNITS = {"m": timedelta(minutes=1), "h": timedelta(hours=1), "d": timedelta(days=1)}
_MAX_LIFETIME = timedelta(days=365)


def seal_approval(
    repository: Annotated[str, typer.Argument(metavar="FORGE:REPO", help="Such as gitea:acme/infra.")],
    reference: Annotated[str, typer.Argument(metavar="CHANGE", help="pull/7 (for a merge request too), or issue/3.")],
    digest: Annotated[str, typer.Argument(metavar="DIGEST", help="All 64 hex digits.")],
    login: Annotated[str, typer.Option("--as", metavar="LOGIN", help="Your login on that forge.")],
    wave: Annotated[
        int | None, typer.Option("--wave", min=1, help="Seal this wave's plan, not the pull request's.")
    ] = None,
    key_file: Annotated[
        Path | None,
        typer.Option(
            "--key", exists=True, dir_okay=False, help="A private key, or the .pub file of a key in your agent."
        ),
    ] = None,
    duration: Annotated[str, typer.Option("--expires", help="How long the seal holds: 30m, 24h, 7d.")] = "24h",
    as_json: Annotated[bool, typer.Option("--json", help="Print the comment, the key and the expiry.")] = False,
) -> None:
    """Sign an approval with your SSH key, and print the comment to post."""
    forge, repo = _parse_argument(
        r"(github|gitlab|gitea):([\w.+-]+(?:/[\w.+-]+)+)", repository, "FORGE:REPO", "like gitea:acme/infra"
    )
    [reference] = _parse_argument(r"((?:pull|issue)/[1-9]\d*)", reference, "CHANGE", "like pull/7 or issue/3")
    [digest] = _parse_argument(
        r"([0-9a-f]{64})", digest, "DIGEST", "with all 64 hex digits, as in the bot's seal command"
    )
    [login] = _parse_argument(r"@?([\w.+-]+)", login, "--as", "as your login on the forge")
    amount, unit = _parse_argument(r"([1-9]\d{0,5}) *([mhd])", duration, "--expires", "like 30m, 24h or 7d")
    if (lifetime := int(amount) * _DURATION_UNITS[unit]) > _MAX_LIFETIME:
        raise typer.BadParameter(
            f"{duration} is too long. A seal lasts at most {_MAX_LIFETIME.days}d.", param_hint="--expires"
        )

    gate = f"wave {wave}" if wave else "plan"
    expiry = datetime.now(UTC) + lifetime
    statement = seals.format_statement(seals.Claim(forge, repo, reference, gate, digest, login), expiry)
    try:
        signature = ssh_dearmor_sshsig(sign_with_ssh(statement, seals.NAMESPACE, key_file))
        key_fingerprint = ssh.compute_key_fingerprint(ssh.verify_signature(signature, statement, seals.NAMESPACE))
    except SigningError as error:
        exit_with_error(str(error))
    except ssh.BadSignatureError as error:
        exit_with_error(f"The seal's signature {error}.")
    wave_argument = f"{gate} " if wave else ""
    comment = f"/wavegate approve {wave_argument}{shorten_digest(digest)} {seals.encode_seal(statement, signature)}"
    if as_json:
        return print_json({"comment": comment, "key": key_fingerprint, "expires": expiry.isoformat(timespec="seconds")})
    typer.echo(
        f"Sealed with {key_fingerprint} until {expiry:%Y-%m-%d %H:%M} UTC. Post this on {reference} as {login}:",
        err=True,
    )
    typer.echo(comment)


def _parse_argument(pattern: str, raw_value: str, parameter_name: str, expected_format: str) -> tuple[str, ...]:
    if match := re.fullmatch(pattern, raw_value.strip().lower(), re.ASCII):
        return match.groups()
    raise typer.BadParameter(f"{raw_value!r} is invalid. Write it {expected_format}.", param_hint=parameter_name)
