"""Reading staff lists as people save them."""

import csv
import io
import zipfile
from contextlib import suppress
from datetime import date, datetime

import openpyxl
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P
from PIL import Image

from kiosk.config import Config
from kiosk.enrolment.lists import ColumnError, Field, ListOptions, inspect_list, read_staff_list
from kiosk.enrolment.lists.headers import match_header
from kiosk.errors import KioskError

CONFIG = Config.model_validate({})
END = date(2031, 3, 31)


def read_details(path, config=CONFIG, **options):
    items = read_staff_list(path, config, ListOptions(**options)).items
    return [(person, dict(item.details), list(item.errors)) for person, item in items]


@pytest.fixture
def write_list(tmp_path):
    def write_text(text):
        (tmp_path / "staff.csv").write_text(text)
        return tmp_path / "staff.csv"

    return write_text


HEADERS = {
    Field.PERSON: "Employee ID|Emp No.|Staff number|Employee #|EmployeeID|ID|Personalnummer",
    Field.VALID_UNTIL: "Termination date|Last day|Last Working Day|Leaving Date|Date of leaving|Contract end"
    "|End|EndDate|Exit date|Expires on|Valid to|End date (dd/mm/yyyy)|Last day of employment|Austritt",
    Field.VALID_FROM: "Start date|Hire Date|Date of joining|First day|Valid From|Contract start",
    Field.STATUS: "Status|Employment Status",
    Field.ACTIVE: "Active|Active?|Is active|Active (Y/N)|Enabled",
    Field.REVOKED: "Revoked|Terminated|Inactive|Leaver|Suspended",
    Field.CONSENT: "Consent given|Consent date|Biometric consent|Consent form signed",
    Field.CONSENT_WITHDRAWN: "Consent withdrawn|Opted out",
    Field.CARD: "Card no|Badge ID|Card #|Fob",
}


@pytest.mark.parametrize("field", HEADERS)
def test_usual_header_spellings_are_known(field):
    assert [text for text in HEADERS[field].split("|") if (match_header(text) or [None])[0] != field] == []


CLEAN = (
    "person,name,card,end date,status\n1001,Staff One,4711,2031-03-31,Active\n1002,Staff Two,,,Terminated\n"
)
EXPECTED = [
    ("1001", {"name": "Staff One", "card": 4711, "valid_until": END}, []),
    ("1002", {"name": "Staff Two", "revoked": True}, []),
]
EXPORT_VARIANTS = {
    "clean": CLEAN,
    "title": 'Staff "list\nRun by,HR\n\n' + CLEAN,
    "wrapped header": CLEAN.replace("end date", '"End\ndate"'),
    "serial date": CLEAN.replace("2031-03-31", "47938"),
    "separators": CLEAN.replace("4711", '"4,711"').replace("1001", '"1,001"'),
    "no value": CLEAN.replace(",,,", ",N/A,n/a,"),
    "placeholders": CLEAN.replace(",,,", ",-,0000-00-00,"),
    "total": CLEAN + "Total,2,4711,,\n",
    "total in another column": CLEAN + ",Grand total:,2,,\n2 employees\nPage 1 of 1\n",
    "rule": CLEAN.replace("status\n", "status\n----,----,----,----,----\n") + "Sales subtotal,2\n",
    "full width": CLEAN.replace("Active", "\uff21ctive"),
    "text formula": CLEAN.replace("1001", '="1001"'),
    "split name": CLEAN.replace("name", "First name,Surname").replace("Staff ", "Staff,"),
    "unrelated columns": CLEAN.replace("status", "status,Date of birth,Marital status,Salary")
    .replace("Active", "Active,1990-01-01,Separated,46000")
    .replace("Terminated", "Terminated,1991-01-01,Single,47000"),
    "second header": CLEAN.replace("1002,Staff Two,,,Terminated", "Active,Full name,ID\nno,Staff Two,1002"),
    "trailing separators": CLEAN.replace("\n", "," * 16_000 + "\n"),
}


@pytest.mark.parametrize("text", EXPORT_VARIANTS.values(), ids=EXPORT_VARIANTS)
def test_each_export_variant_gives_the_same_details(write_list, text):
    assert read_details(write_list(text)) == EXPECTED


def write_workbook(path, rows):
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
    elif path.suffix == ".xls":
        workbook = xlwt.Workbook()
        sheet, date_style = workbook.add_sheet("Staff"), xlwt.easyxf(num_format_str="D/M/YY")
        for row_index, row in enumerate(rows):
            for index, value in enumerate(row):
                sheet.write(row_index, index, value, *[date_style] * isinstance(value, date))
    else:
        workbook, table = OpenDocumentSpreadsheet(), Table(name="Staff")
        workbook.spreadsheet.addElement(table)
        for row in rows:
            table.addElement(table_row := TableRow())
            for value in row:
                attributes = {
                    date: {"valuetype": "date", "datevalue": str(value)},
                    int: {"valuetype": "float", "value": value},
                }
                table_row.addElement(
                    cell := TableCell(**attributes.get(type(value), {"valuetype": "string"}))
                )
                cell.addElement(P(text=str(value)))
    workbook.save(str(path))
    return path


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_workbook_cells_are_typed(tmp_path, suffix):
    header, _, leaver = csv.reader(io.StringIO(CLEAN))
    rows = [["Staff"], header, [1001, "Staff One", 4711, END, "Active"], leaver, [3, "", 1234567890123456]]
    path = write_workbook(tmp_path / f"staff{suffix}", rows).rename(tmp_path / "upload")
    assert read_details(path) == [*EXPECTED, ("3", {}, ["card"])]


def test_sheets_merged_cells_times_and_errors(tmp_path):
    workbook, end_time = openpyxl.Workbook(), datetime.fromisoformat("2031-03-31 09:00")
    for row in ["person", "end date", "active"], ["a", end_time, True], ["b", None, False], ["c", "#REF!"]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    leavers = workbook.create_sheet("Leavers")
    for row in ["person"], ["d"]:
        leavers.append(row)
    workbook.save(path := tmp_path / "staff.xlsx")
    assert inspect_list(path, CONFIG).sheets == ("Sheet", "Leavers")
    with pytest.raises(KioskError, match="--sheet"):
        read_details(path)
    assert read_details(path, sheets=["Sheet", "Leavers"]) == [
        ("a", {"valid_until": end_time}, []),
        ("b", {"valid_until": end_time, "revoked": True}, []),
        ("c", {}, ["valid_until"]),
        ("d", {}, ["valid_until"]),
    ]


def test_oversized_or_damaged_workbook_is_refused(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["ALL90000"] = "person", "x"
    workbook.save(path := tmp_path / "staff.xlsx")
    with pytest.raises(KioskError, match="limits"):
        read_details(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(KioskError, match="not a readable"):
        read_details(path)


@pytest.mark.parametrize(
    ("header", "value", "label"),
    [
        ("valid untill", "2031-03-31", "valid untill"),
        ("Gone by", "31 Mar 2031", "Gone by"),
        ("Access ends after", "", "Access ends after"),
        ("", "2031-03-31", "column 2"),
        ("", "47938", "column 2"),
    ],
)
def test_unknown_column_that_may_affect_access_must_be_mapped(write_list, header, value, label):
    path = write_list(f"person,{header}\na,{value}\n")
    with pytest.raises(ColumnError, match=f"--column '{label}=FIELD'") as error:
        read_details(path)
    assert error.value.headers == (label,)
    assert [column.field for column in inspect_list(path, CONFIG).columns] == [Field.PERSON, None]
    assert read_details(path, columns={label: "ignore"}) == [("a", {}, [])]
    saved_config = Config.model_validate({"lists": {"columns": {label: "valid_until"}}})
    assert read_details(path, saved_config) == [("a", {"valid_until": END} if value else {}, [])]


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        ("person,State\na,Active\nb,Terminated\n", {}, "'State' marks people as leavers"),
        ("name,card\na,1\n", {}, "--column HEADER=person"),
        ("Staff no,Employee ID\n1,2\n", {}, "two 'person' columns"),
        ("person,end\na,\nname,last day\nb,2031-03-31\n", {}, "line 3: the header has no 'person'"),
        ("person,end\na,\nperson;end\nb;2031-03-31\n", {}, "another separator"),
        ("person,end\na,01/02/2031\nb,06/30/2031\n", {"day_first": True}, "line 3.*contradicts --day-first"),
        ("person,x\na,1\n", {"columns": {"y": "card"}}, "no column 'y'"),
        ("person,x\na,1\n", {"columns": {"x": "desk"}}, "not a field"),
        ("person,end\n", {}, "lists nobody"),
        ("", {}, "lists nobody"),
        ("person," + ",".join(map(str, range(20_000))) + "\n" + "a\n" * 5000, {}, "1,000 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_list_is_refused_with_the_cause(write_list, text, options, expected_message):
    with pytest.raises(KioskError, match=expected_message):
        read_details(write_list(text), **options)


@pytest.mark.parametrize(
    ("text", "expected_details", "expected_errors"),
    [
        ("person,start\nb,\nperson,end\na,2031-03-31", {"valid_until": END}, []),
        ("person,contract end,last day\na,2032-01-01,2031-03-31", {"valid_until": END}, []),
        ("person,end\nb,30/06/2031\na,01/02/2031", {"valid_until": date(2031, 2, 1)}, []),
        ("person,end\na,02/01/2031", {"valid_until": date(2031, 2, 1)}, ["valid_until"]),
        ("person,end\na,indefinite", {"valid_until": None}, []),
        ("person,end\na,today", {}, ["valid_until"]),
        ("person,start,end,card\na,01/02/2020,2031-03-31,x", {"valid_until": END}, ["valid_from", "card"]),
        ("person,end\nb,\nc,\na,2031-03-31,note", {"valid_until": END}, ["row"]),
        ("person,name,start,end\nb\nc\na,One, Staff,2020-01-01,2031-03-31", {}, ["valid_from", "row"]),
        ("person,name,groups\na,One, Staff,lab", {"name": "One"}, ["row"]),
        ("person,status\na,On leave", {}, ["status"]),
        ("person,status\na,T", {}, ["status"]),
        ("person,status\na,Serving notice", {}, ["valid_until"]),
        ("person,status\na,Terminated - voluntary", {"revoked": True}, []),
        ("person,type,status\na,Employee,Left", {"revoked": True}, []),
        ("person,revoked\na,2020-01-01", {"revoked": True}, []),
        ("person,revoked\na,no", {}, []),
        ("person,active\nb,x\na,", {}, ["active"]),
        ("person,consent,consent\na,yes,no", {"consent": "yes", "consent_withdrawn": True}, []),
        ("person,opted out\na,2020-01-01", {"consent_withdrawn": True}, []),
        ("person\nb\nLeavers\na", {}, ["valid_until"]),
    ],
)
def test_last_row_has_the_expected_details(write_list, text, expected_details, expected_errors):
    assert read_details(write_list(text))[-1] == ("a", expected_details, expected_errors)


def test_department_heading_is_skipped_by_name(write_list):
    staff_list = read_staff_list(write_list("id,name,card\nSales\n1,A,1\n2,B,2\n3,C,3\n4\n"), CONFIG)
    assert [person for person, _ in staff_list.items] == ["1", "2", "3", "4"]
    assert staff_list.notices == ["line 2: skipped, 'Sales' is not a person"]


def test_site_defines_its_own_statuses(write_list):
    config = Config.model_validate({"lists": {"statuses": {"On leave": "active", "T": "inactive"}}})
    path = write_list("person,status\na,on leave\nb,T\n")
    assert read_details(path, config) == [("a", {}, []), ("b", {"revoked": True}, [])]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_photos_are_found_by_id_and_an_upload_reads_no_other_file(tmp_path, write_list, is_zipped):
    names = [
        "0007 Staff Seven.png",
        "Ann.PNG",
        "ann_lee.png",
        "bo/1.png",
        "bo/2.png",
        "#recycle/bo.png",
        "c/f.png",
    ]
    photos = tmp_path / "photos"
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for name in names:
            (photos / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4)).save(photos / name, "PNG")
            archive.write(photos / name, name)
    Image.new("L", (4, 4)).save(tmp_path / "private.png")
    path = write_list(f"id,photo\n7\nann\nbo\nc,C:\\x\\c\\f.png\nd,d/f.png\ne,{tmp_path}/private.png\n")
    options = ListOptions(photos=tmp_path / "photos.zip" if is_zipped else photos, is_upload=True)
    staff_list = read_staff_list(path, CONFIG, options)
    assert [(person, item.photo and item.photo.label) for person, item in staff_list.items] == [
        *zip(["7", "ann", "bo", "bo", "c"], [*names[:2], *names[3:5], names[6]], strict=True),
        ("d", None),
        ("e", None),
    ]
    assert staff_list.items[0][1].photo.load_frame().color.shape == (4, 4, 3)
    assert [notice.partition(":")[0] for notice in staff_list.notices] == ["#recycle/bo.png", "ann_lee.png"]


@given(
    st.lists(st.sampled_from([*',,;\n\n"\0#', "person", "end", "1", "Total", "no", "photo", "1/2/27", "/"]))
)
def test_arbitrary_text_raises_only_kiosk_errors(tmp_path_factory, parts):
    path = tmp_path_factory.mktemp("any") / "staff.csv"
    path.write_text("".join(parts))
    with suppress(KioskError):
        assert inspect_list(path, CONFIG).sheets == ()
        assert read_details(path)
