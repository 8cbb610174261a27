"""OAuth login through a forge, and repository access checks made with the user's own token."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote, urlencode

import aiohttp
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from yarl import URL

from forges.errors import ForgeError, ForgeNotFoundError, ForgeRefusedError, ForgeUnavailableError
from forges.github.settings import resolve_urls
from forges.model import User

RepositoryVisibility = Literal["hidden", "granted", "public"]
"""`granted` means that the repository is not public and the user can read it."""
TIMEOUT = aiohttp.ClientTimeout(total=15)


class InvalidTokenError(ForgeRefusedError):
    """The OAuth token is expired, revoked or invalid."""


@dataclass(frozen=True, slots=True)
class OAuthApplication:
    """An OAuth application's credentials, and the URL of the forge where it is registered."""

    url: str
    client_id: str
    client_secret: str = field(repr=False)


class TokenResponse(BaseModel):
    access_token: str = Field("", repr=False)
    expires_in: int | None = None
    error: str = ""


class _Account(BaseModel):
    id: int
    login: str = Field(validation_alias=AliasChoices("login", "username"))


class _Repository(BaseModel):
    private: bool = False
    internal: bool = False
    """On Gitea, true for a non-private repository of a private organisation."""
    visibility: str = "public"

    @property
    def is_public(self) -> bool:
        return not (self.private or self.internal or self.visibility in ("private", "internal"))


@dataclass(frozen=True, slots=True)
class _OAuthEndpoints:
    display_name: str
    authorize_url: str
    token_url: str
    api_url: str
    scope: str | None
    repository_path: str
    code_probe_path: str
    """An endpoint that requires read access to the code. Some users can see a repository but not its code."""


def _get_endpoints(forge_name: str, url: str) -> _OAuthEndpoints:
    if forge_name == "gitlab":
        return _OAuthEndpoints(
            display_name="GitLab",
            authorize_url=f"{url}/oauth/authorize",
            token_url=f"{url}/oauth/token",
            api_url=f"{url}/api/v4",
            scope="read_api",
            repository_path="/projects/{id}",
            code_probe_path="/repository/branches?per_page=1",
        )
    if forge_name == "github":
        github_urls = resolve_urls(url)
        return _OAuthEndpoints(
            display_name="GitHub",
            authorize_url=f"{github_urls.web}/login/oauth/authorize",
            token_url=f"{github_urls.web}/login/oauth/access_token",
            api_url=github_urls.api,
            scope=None,
            repository_path="/repos/{path}",
            code_probe_path="/commits?per_page=1",
        )
    return _OAuthEndpoints(
        display_name="Gitea",
        authorize_url=f"{url}/login/oauth/authorize",
        token_url=f"{url}/login/oauth/access_token",
        api_url=f"{url}/api/v1",
        scope="read:user read:repository",
        repository_path="/repos/{path}",
        code_probe_path="/branches?limit=1",
    )


class OAuthProvider:
    """The OAuth flow of one forge. `session` is shared between users, so it must not store cookies."""

    def __init__(
        self, session: aiohttp.ClientSession, forge_name: str, application: OAuthApplication, callback_url: str
    ) -> None:
        self._session, self._application = session, application
        self._endpoints = _get_endpoints(forge_name, application.url)
        self._client_parameters = {"client_id": application.client_id, "redirect_uri": callback_url}
        self.display_name = self._endpoints.display_name

    def build_authorize_url(self, state: str, verifier: str) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest(), padded=False).decode()
        query = {"response_type": "code", "state": state, "code_challenge": challenge, "code_challenge_method": "S256"}
        scope = {"scope": self._endpoints.scope} if self._endpoints.scope else {}
        return f"{self._endpoints.authorize_url}?{urlencode(self._client_parameters | query | scope)}"

    async def exchange_code(self, code: str, verifier: str) -> TokenResponse:
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {**self._client_parameters, "client_secret": self._application.client_secret}
        # GitHub reports a failure with status 200, the others with 400 or 401. All give the cause in the body.
        _, body = await self._send_request("POST", self._endpoints.token_url, {}, form)
        token_response = self._parse_response(TokenResponse, body)
        if not token_response.access_token:
            raise ForgeRefusedError(
                f"{self.display_name} refused the sign-in: {token_response.error[:100] or 'the response has no token'}."
            )
        return token_response

    async def get_user(self, token: str) -> User:
        account = self._parse_response(_Account, await self._get_resource(token, "/user"))
        return User(account.id, account.login)

    async def get_repository_visibility(self, token: str, repo: str) -> RepositoryVisibility:
        """Return `hidden` if `token` cannot read the code of `repo`, otherwise `granted` or `public`."""
        if not {"", ".", ".."}.isdisjoint(repo.split("/")) or (
            "{path}" in self._endpoints.repository_path and repo.count("/") != 1
        ):
            return "hidden"
        path = self._endpoints.repository_path.format(path=quote(repo), id=quote(repo, safe=""))
        try:
            repository = self._parse_response(_Repository, await self._get_resource(token, path))
            await self._get_resource(token, path + self._endpoints.code_probe_path)
        except ForgeNotFoundError:
            return "hidden"
        return "public" if repository.is_public else "granted"

    async def _get_resource(self, token: str, path: str) -> bytes:
        headers = {"Authorization": f"Bearer {token}"}
        status, body = await self._send_request("GET", self._endpoints.api_url + path, headers)
        if status == 401:
            raise InvalidTokenError(f"{self.display_name} does not accept the token.")
        if status != 200:
            raise ForgeNotFoundError(f"{self.display_name} responded to GET {path} with {status}.")
        return body

    async def _send_request(
        self, method: str, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        try:
            # A redirect means a renamed repository, and the new name may identify a different repository.
            async with self._session.request(
                method,
                URL(url, encoded=True),
                headers={"Accept": "application/json", "User-Agent": "wavegate", **headers},
                data=form,
                allow_redirects=False,
                timeout=TIMEOUT,
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ForgeUnavailableError(f"{self.display_name} did not respond: {type(error).__name__}.") from None
        is_rate_limited = response.headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in response.headers
        if response.status >= 500 or response.status == 429 or (response.status == 403 and is_rate_limited):
            raise ForgeUnavailableError(f"{self.display_name} responded with {response.status}.")
        return response.status, body

    def _parse_response[M: BaseModel](self, model: type[M], body: bytes) -> M:
        try:
            return model.model_validate_json(body)
        except ValidationError:
            raise ForgeError(f"{self.display_name}'s response could not be read.") from None
