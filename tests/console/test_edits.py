"""A person's page and the audit log in Chromium, with concurrent edits and unreliable requests."""

from datetime import UTC, date, datetime

from playwright.sync_api import expect

from kiosk.simulator import still
from kiosk.store import Person
from tests.support.console import add_people, encode_png


def save_field(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save").click()


def test_an_edit_in_one_tab_is_reported_in_another_and_never_undone(console_client, open_as_operator):
    add_people(console_client, Person("two-tabs", groups=("lab", "staff"), valid_until=date(2099, 1, 1)))
    first_tab, second_tab = (open_as_operator("/person?id=two-tabs") for _ in range(2))
    second_tab.get_by_role("link", name="Their audit entries").click()
    save_field(first_tab, "Valid until", "2020-01-01")
    expect(first_tab.locator("#saved")).to_have_text("Saved")
    second_tab.go_back()
    expect(second_tab.locator("#changes")).to_contain_text("Valid until: 2099-01-01 → 2020-01-01")
    save_field(second_tab, "Name", "Renamed")
    expect(second_tab.locator("#saved")).to_have_text("Saved")
    expect(second_tab.locator("#status")).to_have_text("Expired")

    save_field(second_tab, "Groups", "staff")
    expect(second_tab.locator("#saved")).to_have_text("Saved")
    save_field(first_tab, "Groups", "lab, staff, night")
    expect(first_tab.locator("#saved")).to_have_text("Not saved")
    expect(first_tab.locator("#changes")).to_contain_text("Groups: lab, staff → staff")
    save_field(first_tab, "Valid until", "")
    expect(first_tab.locator("#saved")).to_have_text("Saved")
    record = console_client.send_request("/api/person", id="two-tabs").json
    assert (record["name"], record["groups"]) == ("Renamed", ["night", "staff"])

    first_tab.get_by_role("link", name="Their audit entries").click()
    expect(first_tab.get_by_role("row").nth(1)).to_contain_text(
        "Valid until: 2020-01-01 → none (widens access)"
    )
    expect(first_tab.get_by_role("row").nth(1)).to_contain_text("JST")


def test_typed_text_survives_a_slow_save_a_failure_a_reload_and_an_expired_session(
    console_client, open_as_operator
):
    add_people(console_client, Person("slow", valid_until=datetime(2099, 1, 1, 8, tzinfo=UTC)))
    page, pending_routes = open_as_operator("/person?id=slow"), []
    name_input, save_status = page.get_by_label("Name"), page.locator("#saved")
    expect(page.get_by_label("Valid until")).to_have_value("2099-01-01 17:00")
    page.route("**/api/person?*", lambda route: pending_routes.append(route), times=1)
    save_field(page, "Name", "First")
    expect(save_status).to_have_text("Saving…")
    name_input.fill("Second")
    pending_routes.pop().continue_()
    expect(page.get_by_role("heading", level=1)).to_contain_text("First")
    expect(save_status).to_have_text("Unsaved changes")

    page.route("**/api/person?*", lambda route: route.abort(), times=2)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#problem")).to_contain_text("no reply")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_contain_text("First")
    expect(page.locator("#problem")).to_be_hidden()

    page.context.clear_cookies()
    page.get_by_label("Token").fill(console_client.tokens["operator"])
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Save").click()
    expect(save_status).to_have_text("Saved")
    record = console_client.send_request("/api/person", id="slow").json
    assert (record["name"], record["valid_until"]) == ("Second", "2099-01-01T08:00:00+00:00")


def test_the_export_uses_typed_filters_and_the_page_counts_every_match(console_client, open_as_operator):
    add_people(console_client, Person("counted"))
    with console_client.site.open_store() as store, store.transaction():
        for index in range(121):
            store.people.update("counted", name=str(index))
    page = open_as_operator("/audit")
    page.get_by_label("Person's id").fill("counted")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    header, *rows = download.value.path().read_text().splitlines()
    assert (header[-12:], len(rows), rows[0][-4:]) == ('"local_time"', 122, 'JST"')
    expect(page.locator("#count")).to_contain_text("50 of 122 entries")


def test_an_id_in_use_names_its_holder_and_a_new_holder_needs_confirmation(console_client, open_as_operator):
    console_client.upload_photos({"a.png": encode_png(still(31))}, person="held", name="Holder")
    photo = {"name": "b.png", "mimeType": "image/png", "buffer": encode_png(still(32))}
    page = open_as_operator("/enrol")

    def submit_photo():
        page.get_by_role("radio", name="Photos").check()
        page.get_by_label("Photos of the face").set_input_files(photo)
        page.get_by_role("button", name="Enrol").click()

    page.get_by_label("Id", exact=True).fill("held")
    submit_photo()
    expect(page.locator("#problem")).to_contain_text("already enrolled as Holder")
    page.get_by_role("link", name="Open Holder").click()
    page.get_by_role("link", name="Add faces").click()
    page.get_by_label("Drop their earlier faces").check()
    submit_photo()
    page.get_by_role("button", name="Replace the faces").click()
    expect(page.locator("#results")).to_contain_text("nothing was replaced")
    assert console_client.send_request("/api/person", id="held").json["name"] == "Holder"
    page.get_by_label("This is a new holder").check()
    submit_photo()
    page.get_by_role("button", name="Replace the faces").click()
    expect(page.locator("#results")).to_contain_text("1 face added")
    assert console_client.send_request("/api/person", id="held").json["name"] == ""
