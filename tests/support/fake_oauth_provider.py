"""A fake of GitHub's and GitLab's OAuth endpoints, and of the API calls that are made with a user's token."""

import base64
import hashlib
import secrets
from urllib.parse import urlencode

from aiohttp import web
from yarl import URL

CLIENT_ID, CLIENT_SECRET = "client-id", "client-secret"


class FakeOAuthProvider:
    def __init__(self, forge):
        self.forge = forge
        self.current_login = "reader"
        """The user who is signed in at the forge."""
        self.readers, self.guests, self.public_repositories = {}, {}, set()
        self.tokens, self.calls, self.injected_error = {}, [], None
        self._codes = {}

    def issue_token(self, login):
        token = f"token-{secrets.token_hex(8)}"
        self.tokens[token] = login
        return token

    def create_app(self):
        app = web.Application()
        if self.forge == "github":
            routes = "/login/oauth/authorize", "/login/oauth/access_token", "/api/v3", "/repos/{repo:[^/]+/[^/]+}"
        else:
            routes = "/oauth/authorize", "/oauth/token", "/api/v4", "/projects/{repo}"
        authorize_path, token_path, api_path, repository_path = routes
        app.add_routes([web.get(authorize_path, self._handle_authorize), web.post(token_path, self._handle_token)])
        app.add_routes(
            [
                web.get(f"{api_path}/user", self._handle_user),
                web.get(api_path + repository_path, self._handle_repository),
            ]
        )
        app.router.add_get(
            api_path + repository_path + ("/commits" if self.forge == "github" else "/repository/branches"),
            self._handle_branches,
        )
        return app

    async def _handle_authorize(self, request):
        query = request.query
        assert (query["client_id"], query["response_type"]) == (CLIENT_ID, "code")
        assert query["code_challenge_method"] == "S256"
        assert query.get("scope") == {"github": None, "gitlab": "read_api"}[self.forge]
        code = secrets.token_hex(8)
        self._codes[code] = self.current_login, query["code_challenge"], query["redirect_uri"]
        parameters = {"code": code} if self.current_login else {"error": "access_denied"}
        raise web.HTTPFound(URL(query["redirect_uri"]).with_query(**parameters, state=query["state"]))

    async def _handle_token(self, request):
        form = await request.post()
        login, *bound_values = self._codes.pop(form["code"], (None,))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        client_fields = form["grant_type"], form["client_id"], form["client_secret"]
        if bound_values != [challenge.decode(), form["redirect_uri"]] or client_fields != (
            "authorization_code",
            CLIENT_ID,
            CLIENT_SECRET,
        ):
            if self.forge == "gitlab":
                return web.json_response({"error": "invalid_grant"}, status=400)
            payload = {"error": "bad_verification_code"}
        else:
            payload = {"access_token": self.issue_token(login), "expires_in": 7200, "token_type": "bearer"}
        if self.forge == "github" and request.headers["Accept"] != "application/json":
            return web.Response(text=urlencode(payload))
        return web.json_response(payload)

    def _authenticate_request(self, request):
        self.calls.append(request.path)
        assert not request.cookies
        if self.injected_error:
            raise self.injected_error
        login = self.tokens.get(request.headers["Authorization"].removeprefix("Bearer "))
        if login is None:
            raise web.HTTPUnauthorized
        return login

    async def _handle_user(self, request):
        response = web.json_response(
            {"id": 7, "login" if self.forge == "github" else "username": self._authenticate_request(request)}
        )
        response.set_cookie("session", "someone's")
        return response

    async def _handle_repository(self, request):
        login, repo = self._authenticate_request(request), request.match_info["repo"]
        if repo not in self.public_repositories and login not in (
            *self.readers.get(repo, ()),
            *self.guests.get(repo, ()),
        ):
            raise web.HTTPNotFound
        private_field = {"private": repo not in self.public_repositories} if self.forge == "github" else {}
        return web.json_response(
            {**private_field, "visibility": "public" if repo in self.public_repositories else "private"}
        )

    async def _handle_branches(self, request):
        if self._authenticate_request(request) in self.guests.get(request.match_info["repo"], ()):
            raise web.HTTPForbidden
        return web.json_response([])
