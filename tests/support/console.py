"""A real console process on a free loopback port, and its HTTP and browser clients."""

import http.client
import json
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import cv2

from kiosk.console.access.credentials import CredentialStore
from kiosk.console.access.roles import Role
from tests.support.waiting import wait_until

TIMEOUT_S = 40  # the console runs at low priority, in parallel with other tests
CHROMIUM_ARGUMENTS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch_chromium(playwright):
    assert shutil.which("chromium"), "the browser tests require chromium on PATH"
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS)


def encode_png(frame):
    return cv2.imencode(".png", frame.color[..., ::-1])[1].tobytes()


def add_people(console_client, *people):
    with console_client.site.open_store() as store, store.transaction():
        for person in people:
            store.people.add(person)


def find_console_pid(daemon_pid):
    """Return the pid of the console child of `daemon_pid`, or None."""
    for children_file in Path(f"/proc/{daemon_pid}/task").glob("*/children"):
        for pid in children_file.read_text().split():
            if b"--supervised" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return int(pid)
    return None


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class ConsoleClient:
    """Issues one token per role for a site with `web.port` set. Requests use the operator's by default."""

    def __init__(self, site, tls_context=None):
        self.site, self.port, self._tls_context = site, site.config.web.port, tls_context
        self.url = f"http{'s' if tls_context else ''}://127.0.0.1:{self.port}"
        self.tokens = {role: CredentialStore(site.config).issue_token(role, role) for role in Role}

    def connect(self):
        if self._tls_context:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=TIMEOUT_S, context=self._tls_context
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)

    def send_request(self, path, method="GET", body=None, role="operator", headers=None, **query):
        authorization = {"Authorization": f"Bearer {self.tokens[role]}"} if role else {}
        with closing(self.connect()) as connection:
            connection.request(
                method,
                f"{path}?{urlencode(query)}" if query else path,
                json.dumps(body) if isinstance(body, dict) else body,
                authorization | (headers or {}),
            )
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read())

    def sign_in(self, token, **headers):
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return self.send_request("/sign-in", "POST", urlencode({"token": token}), None, headers)

    def create_session(self, token):
        """Sign in, and return the keyword arguments with which `send_request` uses that session."""
        cookie = self.sign_in(token).headers["Set-Cookie"].split(";")[0]
        return {"role": None, "headers": {"Cookie": cookie, "Origin": self.url}}

    def upload_photos(self, photos, **fields):
        return self.upload_files(
            "/api/enrol/photos", [("photos", *item) for item in photos.items()], **fields
        )

    def upload_files(self, path, files, **fields):
        """POST a multipart form. Each of `files` is (field name, file name, bytes)."""
        parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
        parts += [(f'name="{field}"; filename="{name}"', data) for field, name, data in files]
        body = b"".join(
            f"--part\r\nContent-Disposition: form-data; {disposition}\r\n\r\n".encode() + data + b"\r\n"
            for disposition, data in parts
        )
        headers = {"Content-Type": "multipart/form-data; boundary=part"}
        return self.send_request(path, "POST", body + b"--part--\r\n", headers=headers)

    def get_metric(self, name):
        lines = self.send_request("/metrics", role="metrics").body.decode().splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{name} ")), None)

    def is_up(self):
        try:
            return self.send_request("/healthz", role=None).status == 200
        except OSError, http.client.HTTPException:
            return False

    def open_stalled_viewer(self):
        """Return a socket that has requested far more previews than its buffers hold, and reads none."""
        viewer = socket.socket()
        viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        viewer.connect(("127.0.0.1", self.port))
        headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {self.tokens['operator']}"
        viewer.sendall(f"GET /api/preview HTTP/1.1\r\n{headers}\r\n\r\n".encode() * 300)
        return viewer


@contextmanager
def run_console(client):
    """Run `kiosk web serve` for the site of `client`, without a daemon, and yield `client`."""
    command = [sys.executable, "-m", "kiosk", "web", "serve", "-c", client.site.config_file]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or client.is_up(), TIMEOUT_S)
            assert process.poll() is None
            yield client
        finally:
            process.kill()
