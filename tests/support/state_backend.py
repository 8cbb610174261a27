"""A Terraform `http` backend on loopback, which records what was applied."""

import collections
import http.server
import json
import threading


class StateBackend:
    def __init__(self):
        self.documents, self.locks = {}, {}
        self.read_counts = collections.Counter()
        self.applies = []
        """The state name of each lock acquisition, in order."""
        backend = self

        class RequestHandler(http.server.BaseHTTPRequestHandler):
            def send_backend_response(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                status, response_body = backend.handle_request(
                    self.command, self.path.partition("?")[0].strip("/"), body
                )
                self.send_response(status)
                self.send_header("Content-Length", str(len(response_body)))
                self.end_headers()
                self.wfile.write(response_body)

            do_GET = do_POST = do_LOCK = do_UNLOCK = send_backend_response  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def handle_request(self, method, name, body):
        if method == "GET":
            self.read_counts[name] += 1
            return (200, self.documents[name]) if name in self.documents else (404, b"")
        if method == "LOCK":
            if name in self.locks:
                return 423, self.locks[name]
            self.locks[name] = body
            self.applies.append(name)
        elif method == "UNLOCK":
            self.locks.pop(name, None)
        else:
            self.documents[name] = body
        return 200, b""

    def stop_server(self):
        self._server.shutdown()
        self._server.server_close()

    def get_applied_value(self, name, resource="this"):
        """Return the `input` of the `terraform_data` `resource` in the state `name`, or None."""
        for row in json.loads(self.documents.get(name, b"{}")).get("resources", []):
            if (row["type"], row["name"]) == ("terraform_data", resource) and row["instances"]:
                return row["instances"][0]["attributes"]["input"]["value"]
        return None

    def render_backend(self, name):
        url = f"{self.url}/{name}"
        return (
            f'terraform {{\n  backend "http" {{\n    address        = "{url}"\n'
            f'    lock_address   = "{url}"\n    unlock_address = "{url}"\n  }}\n}}\n'
        )

    def render_remote_state(self, name, label="up"):
        return (
            f'data "terraform_remote_state" "{label}" {{\n  backend = "http"\n'
            f'  config  = {{ address = "{self.url}/{name}" }}\n}}\n'
        )

    def render_root(self, name, value, upstream=None, resource_body="", extra_blocks=""):
        """Return a root with one resource, whose input is the expression `value`. It reads the state `upstream`."""
        resource = f'resource "terraform_data" "this" {{\n  input = {value}\n{resource_body}\n}}\n{extra_blocks}\n'
        return self.render_backend(name) + resource + (self.render_remote_state(upstream) if upstream else "")
