import io
import json
import zipfile

import openpyxl
import pytest
from playwright.sync_api import expect

from kiosk.console import uploads
from kiosk.simulator import still
from kiosk.store import Person
from tests.support.console import ConsoleClient, add_people, encode_png, find_free_port, run_console
from tests.support.sites import Site


def create_zip(files, method=zipfile.ZIP_STORED, declared_size=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
            archive.getinfo(name).file_size = declared_size or len(data)
    return buffer.getvalue()


def request_plan(console_client, list_text, photos, **options):
    files = [("list", "staff.csv", list_text.encode()), *(("photos", *item) for item in photos.items())]
    response = console_client.upload_files("/api/import/plan", files, options=json.dumps(options))
    return json.loads(response.body.splitlines()[-1])


def test_a_workbook_is_mapped_previewed_and_confirmed_at_phone_width(tmp_path, open_as_operator):
    workbook = openpyxl.Workbook()
    for row in [
        ("Employee ID", "Name", "Gone by"),
        ("joiner", "<b>Joiner</b>", None),
        ("changed", "New name", "2099-01-01"),
        ("refused", "Refused", "soon"),
    ]:
        workbook.active.append(row)
    workbook.save(tmp_path / "staff.xlsx")
    (tmp_path / "photos.zip").write_bytes(create_zip({"photos/joiner.png": encode_png(still(41))}))
    with run_console(ConsoleClient(Site(tmp_path / "site", web={"port": find_free_port()}))) as client:
        add_people(client, *(Person(person_id) for person_id in ("changed", "leaver-1", "leaver-2")))
        client.upload_photos({"a.png": encode_png(still(42))}, person="changed", existing=True)
        page = open_as_operator("/people", client, viewport={"width": 360, "height": 700})
        page.get_by_role("link", name="Import a list").click()
        page.get_by_label("Workbook or CSV file").set_input_files(tmp_path / "staff.xlsx")
        page.get_by_label("Photos, or one zip").set_input_files(tmp_path / "photos.zip")
        page.get_by_label("Gone by").select_option("valid_until")
        page.get_by_label("This is the whole staff").check()
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("summary")).to_contain_text(
            ["Would be refused: 1", "Would leave: 2", "Would join: 1", "Would change: 1"]
        )
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        assert client.send_request("/api/people", state="revoked").json["total"] == 0
        page.get_by_label("I have checked").check()
        page.get_by_role("button", name="Confirm the import").dblclick()
        expect(page.locator("#plan-title")).to_have_text("Imported")
        record = client.send_request("/api/person", id="joiner").json
        assert (record["name"], record["faces"]) == ("<b>Joiner</b>", 1)
        page.get_by_role("link", name="People").click()
        page.get_by_label("State").select_option("revoked")
        expect(page.locator("#count")).to_have_text("2 people")


def test_a_plan_reads_only_uploaded_photos_and_is_applied_once(console_client, tmp_path):
    (tmp_path / "local.png").write_bytes(photo := encode_png(still(43)))
    list_text = f"person,color\nuploaded,face.png\non-disk,{tmp_path}/local.png\n"
    plan = request_plan(console_client, list_text, {"face.png": photo}, allow_similar=True)
    assert {item["person"]: item["action"] for item in plan["people"]} == {
        "uploaded": "join",
        "on-disk": "refuse",
    }
    responses = [
        console_client.send_request("/api/import/apply", "POST", {"plan": plan["plan"]}) for _ in range(2)
    ]
    assert [response.status for response in responses] == [200, 409]
    (entry,) = console_client.send_request("/api/audit", person="uploaded", action="enrol").json["entries"]
    assert entry["details"]["by"] == "console:operator"


@pytest.mark.parametrize(
    ("create_archive", "expected_message"),
    [
        (lambda: b"", "not a readable zip"),
        (lambda: create_zip({"a.png": b"a"}, zipfile.ZIP_BZIP2), "Deflate"),
        (lambda: create_zip({"a.png": b"a"}, declared_size=uploads.MAX_EXPANDED_MB * 10**6 + 1), "expands"),
        (lambda: create_zip(dict.fromkeys(map(str, range(uploads.MAX_ZIP_ENTRIES + 1)), b"")), "entries"),
    ],
)
def test_a_zip_file_beyond_the_limits_is_refused_by_name(console_client, create_archive, expected_message):
    error_message = request_plan(console_client, "person\na\n", {"faces.zip": create_archive()})["error"]
    assert error_message.startswith("faces.zip: ")
    assert expected_message in error_message


def test_an_unconfirmed_sync_applies_only_the_restrictions_of_its_rows(console_client):
    add_people(console_client, *(Person(f"synced-{index}") for index in range(4)))
    plan = request_plan(console_client, "person,valid_until\nsynced-0,2020-01-01\n", {}, sync=True)
    assert console_client.send_request("/api/import/apply", "POST", {"plan": plan["plan"]}).status == 409
    people = console_client.send_request("/api/people", q="synced").json["people"]
    assert [item["state"] for item in people] == ["expired", "active", "active", "active"]
