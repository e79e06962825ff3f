import ssl
import stat
import subprocess
import time
from contextlib import closing
from itertools import product

import pytest

from kiosk.console import app
from kiosk.console.access import rate_limiter, sessions
from kiosk.console.access.middleware import MAX_BODY_BYTES, MAX_UPLOAD_BYTES, UPLOAD_PATH
from kiosk.console.access.roles import Role
from tests.support.console import ConsoleClient, find_free_port, run_console
from tests.support.sites import Site

ROUTES = sorted((route.path, method) for route in app.ROUTES for method in route.methods)
OTHER_PATHS = ["/missing", "/static/live.js", "/static/base.css/../live.js", "/healthz/", "//api/people"]
# Without the sign-in and sign-out POSTs, which would change the rate limit and the session under test.
ALL_REQUESTS = [
    *((path, method) for path, method in ROUTES if method != "POST" or "sign" not in path),
    *((path, "GET") for path in OTHER_PATHS),
]


def find_accessible_paths(console_client, **request_options):
    return {
        path
        for path, method in ALL_REQUESTS
        if console_client.send_request(path, method, **request_options).status not in (401, 403)
    }


def test_only_healthz_and_sign_in_are_accessible_without_a_credential(console_client):
    for headers in ({}, {"Authorization": "Bearer \xe9"}, {"Cookie": "a=b"}):
        assert find_accessible_paths(console_client, role=None, headers=headers) == {"/healthz", "/sign-in"}
    assert console_client.send_request("/api/people", role=None).status == 401
    response = console_client.send_request("/missing", role=None, headers={"Accept": "text/html"})
    assert (response.status, response.headers["Location"]) == (303, "/sign-in?next=%2Fmissing")


def test_door_and_metrics_roles_access_only_their_own_paths(console_client):
    door_paths = {"/healthz", "/sign-in", "/door", "/api/door"}
    assert find_accessible_paths(console_client, role="door") == door_paths
    door_session = console_client.create_session(console_client.tokens["door"])
    assert find_accessible_paths(console_client, **door_session) == door_paths
    assert find_accessible_paths(console_client, role="metrics") == {"/healthz", "/sign-in", "/metrics"}


def test_every_response_forbids_inline_script_and_caching(console_client):
    for (path, method), role in product(ALL_REQUESTS, ("operator", None)):
        response = console_client.send_request(path, method, role=role)
        policy = response.headers["Content-Security-Policy"]
        assert "script-src 'self';" in policy
        assert "unsafe" not in policy
        assert response.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("localhost:9", 200),
        ("[::1]", 200),
        ("DOOR.test", 200),
        ("other.test", 400),
        ("localhost@a.test", 400),
    ],
)
def test_only_allowed_host_headers_are_accepted(console_client, host, expected_status):
    assert console_client.send_request("/api/people", headers={"Host": host}).status == expected_status


def test_a_session_requires_a_matching_origin_header(console_client):
    cookie = {"Cookie": console_client.create_session(console_client.tokens["operator"])["headers"]["Cookie"]}
    for origin in ("http://other.test", "null", "http://127.0.0.1:9", None):
        headers = cookie | ({"Origin": origin} if origin else {})
        assert console_client.send_request("/api/lockout", "DELETE", role=None, headers=headers).status == 403
    headers = cookie | {"Origin": console_client.url}
    assert console_client.send_request("/api/lockout", "DELETE", role=None, headers=headers).status == 200
    assert console_client.sign_in(console_client.tokens["operator"], Origin="http://other.test").status == 403


def test_sign_out_token_replacement_and_revocation_each_invalidate_a_session(console_client):
    site = console_client.site

    def issue_token():
        return site.run_kiosk("web", "token", "operator", "--name", "night-shift").stdout.strip()

    def get_statuses(*session_options):
        return [console_client.send_request("/api/people", **options).status for options in session_options]

    token = issue_token()
    first, second = console_client.create_session(token), console_client.create_session(token)
    console_client.send_request("/sign-out", "POST", **first)
    assert get_statuses(first, second) == [401, 200]
    third = console_client.create_session(issue_token())
    assert get_statuses(second, third) == [401, 200]
    assert "night-shift" in [record["name"] for record in site.run_kiosk("web", "list", "--json").records]
    assert site.run_kiosk("web", "revoke", "night-shift").exit_code == 0
    assert get_statuses(third) == [401]
    assert "no credential is named" in site.run_kiosk("web", "revoke", "night-shift").error_message


def test_secrets_are_not_stored_in_plaintext(console_client):
    secret = console_client.create_session(console_client.tokens["door"])["headers"]["Cookie"].split("=")[1]
    files = list(console_client.site.directory.glob("web-*"))
    assert len(files) == 2
    for file in files:
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert not any(value in file.read_text() for value in (secret, *console_client.tokens.values()))


def test_an_oversized_content_length_is_rejected_before_the_body_is_read(console_client):
    headers = {
        "Content-Length": str(MAX_UPLOAD_BYTES + 1),
        "Content-Type": "multipart/form-data; boundary=part",
    }
    assert console_client.send_request(UPLOAD_PATH, "POST", headers=headers).status == 413


@pytest.mark.parametrize(
    ("path", "method", "max_bytes"),
    [(UPLOAD_PATH, "POST", MAX_UPLOAD_BYTES), ("/api/person", "PATCH", MAX_BODY_BYTES)],
)
def test_an_oversized_chunked_body_is_rejected_before_it_ends(console_client, path, method, max_bytes):
    part_header = b'--part\r\nContent-Disposition: form-data; name="photos"; filename="a.jpg"\r\n\r\n'
    with closing(console_client.connect()) as connection:
        connection.putrequest(method, path)
        connection.putheader("Authorization", f"Bearer {console_client.tokens['operator']}")
        connection.putheader("Content-Type", "multipart/form-data; boundary=part")
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"%x\r\n" % (2 * max_bytes) + part_header + bytes(max_bytes))
        assert connection.getresponse().status == 413


def test_over_tls_the_cookie_is_secure_and_sign_in_is_rate_limited(tmp_path):
    site = Site(
        tmp_path / "site", web={"port": find_free_port(), "certificate": "tls.crt", "key_file": "tls.key"}
    )
    assert "No such file" in site.run_kiosk("web", "serve").error_message
    arguments = "req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.crt -subj /CN=door"
    command = ["openssl", *arguments.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=site.directory, check=True, capture_output=True)
    tls_context = ssl.create_default_context(cafile=site.directory / "tls.crt")
    with run_console(ConsoleClient(site, tls_context)) as console_client:
        cookie = console_client.sign_in(console_client.tokens["operator"]).headers["Set-Cookie"]
        assert {"HttpOnly", "SameSite=strict", "Secure"} <= set(cookie.split("; "))
        statuses = [
            console_client.sign_in("wrong", **{"X-Forwarded-For": f"192.0.2.{index}"}).status
            for index in range(6)
        ]
        assert statuses == [401] * 5 + [429]
        assert console_client.sign_in(console_client.tokens["operator"]).status == 429
        assert console_client.send_request("/api/people").status == 200
        assert "already in use" in site.run_kiosk("web", "serve").error_message


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [("web.host=0.0.0.0", "needs TLS"), ("web.host=door.test", "web.names"), ("web.key_file=k", "both")],
)
def test_unsafe_settings_are_rejected(tmp_path, setting, expected_message):
    result = Site(tmp_path / "site").run_kiosk("web", "list", "--set", setting)
    assert expected_message in result.error_message


def test_a_newer_credentials_file_is_rejected(tmp_path):
    site = Site(tmp_path / "site")
    (site.directory / "web-credentials.json").write_text('{"version": 2}')
    assert "newer kiosk" in site.run_kiosk("web", "token", "door").error_message


def test_the_rate_limit_expires_and_evicts_the_oldest_address():
    limiter = rate_limiter.SignInRateLimiter()
    for second in range(5):
        limiter.record_failure("a", second)
    assert [
        limiter.get_retry_delay_s("a", 10),
        limiter.get_retry_delay_s("b", 10),
        limiter.get_retry_delay_s("a", 60),
    ] == [50, 0, 0]
    for address in range(rate_limiter.MAX_ADDRESSES):
        limiter.record_failure(str(address), 10)
    assert limiter.get_retry_delay_s("a", 10) == 0


def test_sessions_are_bounded_persist_across_restarts_and_expire_only_for_operators(tmp_path, monkeypatch):
    config = Site(tmp_path / "site").config
    session_store = sessions.SessionStore(config)
    door_secret = session_store.create_session("door-digest", Role.DOOR)
    oldest, *_, newest = [session_store.create_session("operator-digest", Role.OPERATOR) for _ in range(21)]
    get_digest = sessions.SessionStore(config).get_credential_digest
    assert get_digest(oldest) is None
    assert [get_digest(door_secret), get_digest(newest)] == ["door-digest", "operator-digest"]
    tomorrow_s = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow_s)
    assert [get_digest(door_secret), get_digest(newest)] == ["door-digest", None]
