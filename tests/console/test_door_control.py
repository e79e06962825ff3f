"""Door control and the Live page in Chromium, with a daemon that stops and returns."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from kiosk.config.policy import LockoutConfig
from kiosk.simulator import still
from tests.support.console import ConsoleClient, find_free_port, run_console
from tests.support.daemon import RunningDaemon, create_enrolled_site
from tests.support.realsense import SoftwareCamera

LONG_NAME = "W" * 80


def submit_dialog(page, opener_name, button_name, reason):
    page.get_by_role("button", name=opener_name, exact=True).click()
    page.get_by_role("dialog").get_by_label("Reason").fill(reason)
    page.get_by_role("button", name=button_name).click()


def test_the_pages_follow_the_daemon_a_lockdown_and_an_erasure(tmp_path, open_as_operator, page_factory):
    site = create_enrolled_site(tmp_path / "site", policy={"timezone": "Asia/Tokyo"})
    site.run_kiosk("people", "set", "staff-01", "--name", LONG_NAME)
    site.update_config(web={"port": find_free_port()})
    client, camera = ConsoleClient(site), SoftwareCamera(tmp_path, [still(1, seed=seed) for seed in range(4)])
    with run_console(client):
        page = open_as_operator("/", client)
        expect(page.locator("#nobody")).to_contain_text("Unknown")
        submit_dialog(page, "Lock down", "Start the lockdown", "drill")
        page.get_by_role("link", name="People").click()
        expect(page.locator("#lockdown")).to_contain_text("JST, by console:operator: drill")
        submit_dialog(page, "Release", "Release the lockdown", "drill ended")
        expect(page.locator("#lockdown")).to_be_hidden()
        page.get_by_role("link", name="Live").click()
        door_page = page_factory(
            f"{client.url}/sign-in#{client.tokens['door']}", viewport={"width": 480, "height": 800}
        )
        expect(door_page.get_by_role("status")).to_contain_text("Please use another way in")
    expect(page.locator("#state")).to_have_text("Offline")

    # The visitor is already there, so the daemon decides without waiting for its console.
    with RunningDaemon(site, "camera", camera.env) as daemon:
        daemon.wait_for_event("decision", outcome="granted")
        message = door_page.get_by_role("status").filter(has_text=f"Welcome{LONG_NAME}")
        box = message.bounding_box()
        assert (box["x"] + box["width"] <= 480, box["y"] + box["height"] <= 800) == (True, True)
        expect(page.get_by_role("log").get_by_role("listitem").filter(has_text="Granted")).to_contain_text(
            "JST"
        )
        expect(page.locator("#faces")).to_contain_text("JST")
        expect(page.locator("#sightings")).to_contain_text(f"{LONG_NAME}In view")
        expect(page.locator("#state")).to_have_text("Ready")

        with site.open_store() as store:
            store.lockouts.record_failure(None, datetime.now(UTC), LockoutConfig(failures=1))
        expect(page.locator("#state.error")).to_have_text("Locked out")
        submit_dialog(page, "Lock down", "Start the lockdown", "")
        expect(door_page.get_by_role("status")).to_contain_text("locked down")
        assert client.send_request("/api/door/unlock", "POST").status == 409
        page.get_by_role("button", name="Unlock", exact=True).click()
        page.get_by_label("Override the lockdown").check()
        page.get_by_role("dialog").get_by_label("Reason").fill("courier")
        page.keyboard.press("Enter")
        daemon.wait_for_event("decision", outcome="granted", reason="operator")
        entry = client.send_request("/api/audit", reason="operator").json["entries"][0]
        assert (entry["details"]["by"], entry["note"]) == ("console:operator", "courier")

        site.run_kiosk("people", "erase", "staff-01", "--yes")
        expect(page.locator("main")).not_to_contain_text(LONG_NAME)
        expect(page.get_by_role("log")).to_contain_text("Erased person")
    expect(page.locator("#nobody")).to_contain_text("Unknown")
