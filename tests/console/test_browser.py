"""The pages in Chromium, with a real daemon and the SDK's software camera."""

from itertools import islice

import cv2
import pytest
from playwright.sync_api import expect

from kiosk.daemon.control import ControlClient
from kiosk.simulator import Pose, empty, enrolment, still
from tests.support.console import TIMEOUT_S, ConsoleClient, find_free_port, run_console
from tests.support.daemon import RunningDaemon
from tests.support.nats import LocalFleet
from tests.support.realsense import SoftwareCamera
from tests.support.sites import Site
from tests.support.waiting import wait_until

HTML_INJECTION = "<img src=x onerror=alert(1)>"


def test_an_operator_enrols_sees_a_grant_revokes_and_finds_both_in_the_log(tmp_path, page_factory):
    site = Site(tmp_path / "site", web={"port": find_free_port()})
    empty_frames, visitor_frames = list(islice(empty(), 4)), [still(1, seed=seed) for seed in range(4)]
    console_client, camera = ConsoleClient(site), SoftwareCamera(tmp_path, empty_frames)
    with RunningDaemon(site, "camera", camera.env) as daemon:
        daemon.wait_for_event("status", state="ready")
        wait_until(console_client.is_up, TIMEOUT_S)
        page = page_factory(console_client.url)
        page.get_by_label("Token").fill(console_client.tokens["operator"])
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#state")).to_have_text("Ready")

        page.get_by_role("link", name="People").click()
        page.get_by_role("link", name="Enrol a person").click()
        page.get_by_label("Id", exact=True).fill("staff-01")
        page.get_by_label("Name").fill(HTML_INJECTION)
        page.get_by_role("button", name="Enrol").click()
        expect(page.locator("#hint")).to_have_text("Stand in front of the camera")
        camera.show_frames(visitor_frames)
        expect(page.locator("#hint")).to_have_text("Turn your head a little to your left")
        camera.show_frames(enrolment(1))
        expect(page.get_by_role("heading", level=1)).to_contain_text(HTML_INJECTION)
        camera.show_frames(empty_frames)

        door_page = page_factory(
            f"{console_client.url}/sign-in#{console_client.tokens['door']}",
            viewport={"width": 480, "height": 800},
        )
        page.get_by_role("link", name="Live").click()
        door_message, event_log = door_page.get_by_role("status"), page.get_by_role("log")

        def start_visit(frames):
            camera.show_frames(empty_frames)
            expect(door_message).to_contain_text("Place your face in the oval")
            # A face that reappears within half a second continues the same visit.
            with ControlClient(site.config.daemon.control_socket) as control:
                target_frame_count = control.health().frames + 20
                wait_until(lambda: control.health().frames > target_frame_count, TIMEOUT_S)
            camera.show_frames(frames)

        start_visit([still(1, Pose(yaw_deg=45), seed=seed) for seed in range(4)])
        expect(door_page.locator("[data-show=hint]")).to_contain_text("Look at the camera")
        camera.show_frames(visitor_frames)
        door_page.get_by_role("status").filter(has_text=f"Welcome{HTML_INJECTION}").wait_for()
        expect(event_log.get_by_role("listitem").filter(has_text="Granted").first).to_contain_text(
            HTML_INJECTION
        )
        expect(page.locator("#boxes .accepted")).to_have_text(HTML_INJECTION)

        event_log.get_by_role("link", name=HTML_INJECTION).first.click()
        page.get_by_role("button", name="Revoke").click()
        page.get_by_role("dialog").get_by_label("Reason").fill(HTML_INJECTION)
        page.get_by_role("button", name="Revoke access").click()
        expect(page.locator("#status")).to_have_text("Revoked")
        page.get_by_role("link", name="Live").click()
        start_visit(visitor_frames)
        expect(door_message).to_contain_text("No entry")
        expect(page.locator("#boxes .rejected")).to_have_text(HTML_INJECTION)
        expect(page.locator("#faces")).to_contain_text("Denied: revoked")
        expect(event_log.get_by_role("listitem").filter(has_text="Revoked ·")).to_contain_text("Denied")

        page.get_by_role("link", name="Audit log", exact=True).click()
        rows = page.get_by_role("row")
        for expected_text in ("Granted", "Denied", "console:operator"):
            expect(rows.filter(has_text=expected_text).first).to_contain_text(HTML_INJECTION)
        page.get_by_role("search").get_by_label("Reason").select_option("revoked")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("#count")).to_contain_text("1 entry")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        assert len(download.value.path().read_text().splitlines()) == 2

        page.get_by_role("link", name="Health").click()
        camera.unplug_device()
        expect(door_message).to_contain_text("Out of service")
        expect(page.locator("#figures")).to_contain_text("No frames")
        page.get_by_role("link", name="Live").click()
        expect(page.locator("#nobody")).to_have_text("Unknown: there is no picture.")


def test_the_console_is_usable_by_keyboard_in_a_360_px_viewport(console_client, page_factory, tmp_path):
    page = page_factory(console_client.url, viewport={"width": 360, "height": 700})
    keyboard = page.keyboard

    def focus_with_tab(target):
        expect(target).to_be_visible()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        for _ in range(40):
            if target.evaluate("node => node === document.activeElement"):
                return
            keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    def activate_control(role, name, key="Enter"):
        focus_with_tab(page.get_by_role(role, name=name, exact=True))
        keyboard.press(key)

    def type_text(label, text):
        focus_with_tab(page.get_by_label(label, exact=True))
        keyboard.type(text)

    type_text("Token", console_client.tokens["operator"] + "\n")
    activate_control("link", "People")
    activate_control("link", "Enrol a person")
    type_text("Id", "by-keyboard")
    activate_control("radio", "Camera", "ArrowRight")
    cv2.imwrite(tmp_path / "face.jpg", still(21).color[..., ::-1])
    focus_with_tab(page.get_by_label("Photos of the face"))
    page.get_by_label("Photos of the face").set_input_files(tmp_path / "face.jpg")
    activate_control("button", "Enrol")
    expect(page.get_by_role("heading", level=1)).to_contain_text("by-keyboard")
    activate_control("link", "Add faces")
    activate_control("radio", "Camera", "ArrowRight")
    cv2.imwrite(tmp_path / "other.jpg", still(22).color[..., ::-1])
    page.get_by_label("Photos of the face").set_input_files(tmp_path / "other.jpg")
    activate_control("button", "Enrol")
    expect(page.locator("#results .error")).to_contain_text("If this is the same person, tick the box")
    activate_control("checkbox", "This is the same person, who looks different", "Space")
    activate_control("button", "Enrol")
    expect(page.locator("#face-count")).to_contain_text("2 stored faces")
    type_text("Name", HTML_INJECTION + "\n")
    expect(page.locator("#saved")).to_have_text("Saved")
    activate_control("link", "People")
    type_text("Search people", "by-keyboard")
    expect(page.locator("#count")).to_have_text("1 person")
    activate_control("link", HTML_INJECTION)
    activate_control("button", "Erase", "Space")
    keyboard.press("Escape")
    expect(page.get_by_role("button", name="Erase", exact=True)).to_be_focused()
    keyboard.press("Enter")
    activate_control("checkbox", "I know that this cannot be undone", "Space")
    activate_control("button", "Erase for good")
    activate_control("link", "Enrol a person")
    assert console_client.send_request("/api/person", id="by-keyboard").status == 404
    activate_control("button", "Sign out")
    expect(page.get_by_label("Token")).to_be_focused()


@pytest.mark.fleet
def test_a_fleet_doors_console_shows_replication_status_and_only_permitted_actions(tmp_path, page_factory):
    with LocalFleet(tmp_path) as fleet:
        (door,) = fleet.doors
        fleet.admin.enrol_person("staff-01")
        fleet.start()
        door.update_config(web={"port": find_free_port()})
        console_client = fleet.enter_context(run_console(ConsoleClient(door)))
        page = page_factory(f"{console_client.url}/sign-in#{console_client.tokens['operator']}")
        page.get_by_role("link", name="People").click()
        expect(page.get_by_role("link", name="staff-01")).to_be_visible()
        expect(page.get_by_role("link", name="Enrol a person")).to_be_hidden()
        page.get_by_role("link", name="staff-01").click()
        expect(page.get_by_label("Groups")).to_be_disabled()
        page.get_by_role("button", name="Revoke").click()
        expect(page.get_by_role("dialog")).to_contain_text("other doors still let them in")
        page.get_by_role("button", name="Revoke access").click()
        expect(page.locator("#status")).to_have_text("Revoked")
        response = console_client.send_request("/api/enrol/camera", "POST", {"person": "new"})
        assert (response.status, "administering site" in response.json["error"]) == (400, True)

        page.get_by_role("link", name="Health").click()
        expect(page.locator("#fleet")).to_contain_text("Daemon: not running")
        expect(page.locator("#fleet-trouble")).to_be_hidden()
        fleet.servers[0].kill()
        expect(page.locator("#fleet-trouble")).to_contain_text("out of step with its fleet")
        assert console_client.get_metric('kiosk_fleet_in_step{door="front"}') == 0


@pytest.mark.fleet
def test_the_administering_site_reports_which_doors_have_a_lockdown(tmp_path, open_as_operator):
    with LocalFleet(tmp_path) as fleet:
        fleet.admin.enrol_person("staff-01")
        fleet.start()
        fleet.admin.update_config(web={"port": find_free_port()})
        page = open_as_operator("/", fleet.enter_context(run_console(ConsoleClient(fleet.admin))))
        page.get_by_role("button", name="Lock down").click()
        page.get_by_role("button", name="Start the lockdown").click()
        expect(page.locator("#outcome")).to_contain_text("front: locked down")
        page.get_by_role("link", name="People").click()
        expect(page.locator("#lockdown")).to_contain_text("Lockdown of the fleet")
        page.get_by_role("link", name="staff-01").click()
        page.get_by_role("button", name="Revoke").click()
        page.get_by_role("button", name="Revoke access").click()
        expect(page.locator("#outcome")).to_have_text("Every door has the change.")
