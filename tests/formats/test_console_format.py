"""0.1.0 console credentials and sessions."""

import json
from contextlib import closing
from http.client import HTTPConnection

from tests.formats.support import (
    TIMEOUT_S,
    build_command,
    find_free_port,
    run_json,
    select_fields,
    start_process,
)
from tests.support.waiting import wait_until


def get_status(port, path, headers=None):
    """Return the HTTP status code, or None if the console is not listening yet."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
        try:
            connection.request("GET", path, headers=headers or {})
        except ConnectionRefusedError:
            return None
        return connection.getresponse().status


def test_credentials_keep_their_name_role_and_creation_time(admin_site):
    assert select_fields(run_json(admin_site, "web", "list"), "name", "role", "created") == [
        ("operator-01", "operator", "2027-01-07T18:39:06Z"),
        ("screen-01", "door", "2027-01-07T18:39:06Z"),
        ("scraper-01", "metrics", "2027-01-07T18:39:06Z"),
    ]


def test_tokens_and_sessions_authenticate_with_their_role(admin_site, release_directory):
    secrets, port = json.loads((release_directory / "console-secrets.json").read_text()), find_free_port()
    headers = {name: {"Authorization": f"Bearer {token}"} for name, token in secrets["tokens"].items()}
    for name, cookie in secrets["cookies"].items():
        headers[f"{name} session"] = {"Cookie": f"kiosk-office-{port}={cookie}"}

    with start_process(build_command("web", "serve", "--config", admin_site, "--set", f"web.port={port}")):
        wait_until(lambda: get_status(port, "/healthz") == 200, TIMEOUT_S)
        statuses = {
            name: [get_status(port, path, header) for path in ("/api/people", "/door", "/metrics")]
            for name, header in headers.items()
        }
    assert statuses == {
        "operator-01": [200, 200, 200],
        "screen-01": [403, 200, 403],
        "scraper-01": [403, 403, 200],
        "revoked-01": [401, 401, 401],
        "operator session": [200, 200, 200],
        "door session": [403, 200, 403],
        "expired session": [401, 401, 401],
        "revoked session": [401, 401, 401],
    }
