"""Reject files as each tool writes them."""

import csv
import io
import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_ledger import LedgerError
from etl_ledger.adapters.files import delimited, layouts
from etl_ledger.producer.files.input_file import InputFile

TALEND = "sku;label;errorCode;errorMessage\n"
HEADERLESS = ("--format", "talend", "--columns", "sku,label")
DUPLICATE = 'ERROR: duplicate key violates "stock_pk"\n  Detail: Key (sku)=(1;2) exists. - Line: 0'

# What Talend writes with no quotes, and the values that it had.
ROWS = {
    "quotes": [("1", '"Big', "8", "too long"), ("2", "Nut", "8", "too long"), ("3", 'Bolt 2"', "8", "too long")],
    "quote in a message": [("1", "x", "", 'For input string: "x" - Line: 1'), ("2", '"', "", '"a;b" is odd')],
    "database message": [("1", "Nut", "23505", DUPLICATE), ("2", "Bolt", "23505", DUPLICATE)],
    "message with its end alone": [("1", "Nut", "23000", "ORA-00001: unique\n\nsee the log\n - Line: 4")] * 2,
    "indented message": [("1", "Nut", "22001", "ERROR: too long\n  Hint: cut it"), ("2", "Bolt", "8", "no")],
    "message as wide as a row": [("1", "Nut", "23502", "ERROR: null\n  Detail: row (a;b;c;d). - Line: 1")],
    "line break in a value": [("1", "Nut", "8", "no"), ("2", "Elm Road\nLeeds", "23505", DUPLICATE)],
    "semicolons in a message": [("1", "Nut", "BAD_SKU", "first; second; third")],
}
ALSO_VALID_CSV = {"quotes", "message as wide as a row"}


def expected(rows):
    return [({"sku": sku, "label": label}, [(code or None, None, said)]) for sku, label, code, said in rows]


@pytest.mark.parametrize("case", ROWS)
def test_talends_rows_are_read_with_or_without_a_header_and_quotes(importer, caplog, case):
    rows, header = ROWS[case], TALEND.strip().split(";")
    bare = "".join(";".join(row) + "\n" for row in rows)
    if case in ALSO_VALID_CSV:
        assert importer.read(TALEND + bare) != expected(rows)
        assert "--format talend" in caplog.text
    else:
        assert importer.read(TALEND + bare) == expected(rows)
        assert caplog.text == ""
    assert importer.read(TALEND + bare, "--format", "talend") == expected(rows)
    assert importer.read(bare.replace("\n", "\r\n"), *HEADERLESS) == expected(rows)
    assert importer.read(TALEND + bare, *HEADERLESS) == expected(rows)
    for quoting in (csv.QUOTE_ALL, csv.QUOTE_MINIMAL):
        for above, options in (([header], ()), ([], HEADERLESS)):
            csv.writer(saved := io.StringIO(), delimiter=";", quoting=quoting).writerows([*above, *rows])
            assert importer.read(saved.getvalue(), *options) == expected(rows)


_TEXTS = st.text('ab8;"\n ', max_size=6)


@settings(max_examples=300)
@given(st.lists(st.tuples(_TEXTS, _TEXTS), min_size=1, max_size=4), st.booleans())
def test_no_row_of_talends_layout_is_lost_whatever_its_values(values, quoted):
    rows = [(str(number), label, "8", f"no{said}.") for number, (label, said) in enumerate(values)]
    if quoted:
        csv.writer(text := io.StringIO(), delimiter=";", lineterminator="\n").writerows(rows)
    else:
        text = io.StringIO("".join(f"{sku};{label};{code};no\n" for sku, label, code, _ in rows))
    lines = list(delimited.read(io.StringIO(TALEND + text.getvalue()), layouts.HEADER_NAMES).lines)
    assert len(lines) >= len(rows)
    if quoted:
        assert [tuple(line.columns.values()) for line in lines] == rows


RAW = "Flat File Source Error Output Column"
PIECES = ["a", "8", "E-1", "not found", " ", '"', ",", ";", "\n", "\n  ", "\n7,Bo,8,x", "\n7;Bo;8;x", " - Line: 3"]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize(
    "header",
    [
        ["id", "name", "error_code", "error_message"],
        ["id", "name", "errorCode", "errorMessage"],
        [RAW, "ErrorCode", "ErrorColumn", "ErrorDescription"],
        ["ErrorCode", "ErrorColumn", RAW],
        ["moment", "root_pid", "type", "origin", "message", "code"],
    ],
)
def test_valid_csv_is_read_as_csv_whatever_its_columns_are_called(importer, header, delimiter):
    for seed in range(60):
        pick = random.Random(seed)
        rows = [["".join(pick.choices(PIECES, k=pick.randrange(4))) for _ in header] for _ in range(pick.randint(1, 6))]
        quoting = pick.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        text = io.StringIO(delimiter.join(header) + "\r\n")
        text.seek(0, io.SEEK_END)
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
        with (
            InputFile(importer.write(text.getvalue())).opened() as file,
            file.table(layouts.HEADER_NAMES, lambda _: None) as table,
        ):
            found = [line.columns and list(line.columns.values()) for line in table.lines]
        assert found == [row for row in rows if "".join(row).strip()], seed


@pytest.mark.parametrize("footer", ["", "1 row\n"])
@pytest.mark.parametrize("options", [(), ("--format", "talend")])
def test_a_row_that_a_quoted_message_repeats_is_no_reject(importer, caplog, footer, options):
    content = 'id,ssn,error_code,error_message\n7,078-05-1120,400,"COPY failed on line:\n078-05-1120,Bob,400,x"\n'
    found = importer.rejects(importer.write(content + footer), "--key", "id", "--redact", "ssn", *options)
    assert [one.key for one in found if one.key] == [{"id": "7"}]
    assert "078-05" not in repr(found)
    assert caplog.text == ""


def test_talends_joined_errors_each_name_their_column(importer):
    assert importer.read(TALEND + ";Nut;16;SKU:empty or null;label:wrong type; see: it\n") == [
        (
            {"sku": "", "label": "Nut"},
            [("16", "sku", "SKU:empty or null"), ("16", "label", "label:wrong type; see: it")],
        )
    ]


@pytest.mark.parametrize("line", ["2;Nut;steel;8;too long", "2;Nut;4;8;too long", "2;Nut;M8;;odd", "2;Nut", "3 rows"])
def test_a_talend_line_whose_cells_may_have_moved_is_kept_raw(importer, line):
    found = importer.read(f"{TALEND}1;Bolt;8;no\n{line}\n3;Pin;8;no - Line: 2\n")
    assert [(row, errors[0][0]) for row, errors in found] == [
        ({"sku": "1", "label": "Bolt"}, "8"),
        (line, "UNPARSED_LINE"),
        ({"sku": "3", "label": "Pin"}, "8"),
    ]


def test_a_talend_flow_with_no_error_columns_has_no_quoting_either(importer):
    found = importer.read('1;"Big\n2;Bolt 2"\n', *HEADERLESS, "--code", "NO_MATCH")
    assert [row["label"] for row, _ in found] == ['"Big', 'Bolt 2"']


def test_redaction_reaches_the_later_lines_of_a_message(importer):
    content = TALEND + "1;ann@example.org;23505;ERROR: duplicate\n  Detail: (ann@example.org) exists. - Line: 1\n"
    content += "2;bob@example.org;x;8;too long\n"
    found = importer.rejects(importer.write(content), "--redact", "label")
    assert len(found) == 2
    assert "example.org" not in repr(found)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("17,Nut,x\n18,Bolt,y\n", []),
        ("17,Nut,x\n", ["--key", "sku"]),
        ('17;Nut;;For input string: "x" - Line: 3\n', ["--format", "talend"]),
        ("SKU-17|Nut\nSKU-204|Bolt\n", []),
        ("Nut,missing\nBolt,missing\n", []),
        ("ann@example.org,Nut\n", []),
        ("17,Nut,label\n18,Bolt,sku\n", ["--key", "sku"]),
        ("17,Nut,sku\n18,Bolt,sku\n", ["--key", "sku"]),
        ("Nut,odd\nBolt,even\n", ["--key", "sku"]),
    ],
)
def test_a_file_with_no_header_is_refused(importer, content, options):
    with pytest.raises(LedgerError, match="--columns"):
        importer.read(content, *options)
    assert importer.sent == []


def test_a_header_may_hold_digits(importer):
    assert importer.read("address2,q1\nElm Road,7\n")[0][0] == {"address2": "Elm Road", "q1": "7"}
    for options in (["--key", "region"], ["--columns", "region,2025"]):
        assert [row for row, _ in importer.read("region,2025\nnorth,1200\n", *options)] == [
            {"region": "north", "2025": "1200"}
        ]


def test_a_last_column_with_no_name_is_one_only_if_it_has_values(importer):
    assert importer.read("sku,errorCode,\n1,ODD,0\n")[0][0] == {"sku": "1", "column_3": "0"}
    assert importer.read("sku,errorCode,\n1,ODD,\n")[0][0] == {"sku": "1"}


def test_named_columns_choose_the_delimiter(importer):
    assert importer.read("1;a, b;c\n", "--columns", "x,y,z")[0][0] == {"x": "1", "y": "a, b", "z": "c"}


def test_a_file_with_no_error_column_gets_a_note(importer, caplog):
    importer.read("sku,why\n1,odd\n", "--code", "ODD")
    importer.read("sku,why\n1,odd\n", "--message-column", "why")
    assert caplog.text == ""
    assert importer.read("sku,why\n1,odd\n") == [({"sku": "1", "why": "odd"}, [])]
    assert "no error column was found" in caplog.text


def test_ssis_keeps_the_bad_line_whatever_it_holds(importer):
    lines = ["7,Nut,x", '"8","Bolt, 2",9', '9,"Pin,3,4', "10"]
    content = "Flat File Source Error Output Column,ErrorCode,ErrorColumn\r\n"
    for end in ("", "\r\n"):
        found = importer.read(content + "".join(f"{line}{end},-1071607767,12\r\n" for line in lines))
        assert [(raw.strip(), errors) for raw, errors in found] == [(x, [("-1071607767", "12", None)]) for x in lines]


@pytest.mark.parametrize("end", ["", ","])
@pytest.mark.parametrize("kept", ["", "\r\n"])
@pytest.mark.parametrize("described", [[], ["ErrorDescription"]])
def test_ssis_columns_may_be_in_any_order_and_its_description_may_hold_commas(importer, end, kept, described):
    lines = {"7,Nut,x": "Text was cut, or had no match", '"8","Bolt, 2",-9,4,,': "It failed.", "9,1": "a, 5, b"}
    for names in itertools.permutations([RAW, "ErrorCode", "ErrorColumn", *described]):
        fixed = {"ErrorCode": "-1071607767", "ErrorColumn": "74"}
        written = [fixed | {RAW: line + kept, "ErrorDescription": said} for line, said in lines.items()]
        rows = [names, *([row[name] for name in names] for row in written)]
        found = importer.read("".join(",".join(row) + end + "\r\n" for row in rows))
        assert [(raw.strip(), errors) for raw, errors in found] == [
            (line, [("-1071607767", "74", said if described else None)]) for line, said in lines.items()
        ], names


def test_ssis_rows_of_another_component_or_with_a_delimiter_after_each(importer):
    content = "sku,ErrorCode,ErrorColumn,ErrorDescription\n1,-1071607685,0,Cut, or odd\n2,3,-1071607685,0,Odd\n"
    assert [errors[0][::2] for _, errors in importer.read(content)] == [
        ("-1071607685", "Cut, or odd"),
        ("UNPARSED_LINE", "the header has 4 fields, and it has 5"),
    ]
    for line in ("7,Nut,x,-1071607767,74,\n", "7,Nut,x\n,-1071607767,74\n"):
        ((raw, errors),) = importer.read(f"{RAW},ErrorCode,ErrorColumn\n{line}")
        assert (raw.strip(), errors) == ("7,Nut,x", [("-1071607767", "74", None)])


def test_a_value_that_salesforce_has_cut_short_is_redacted(importer):
    said = "STRING_TOO_LONG:Email: data value too large: averyverylo... (max length=11):Email --"
    found = importer.read(f'"sf__Error",Email\n"{said}",averyverylong@example.org\n', "--redact", "email")
    assert found[0][1] == [("STRING_TOO_LONG", "Email", "Email: data value too large: [redacted]... (max length=11)")]


def test_salesforces_errors_give_codes_fields_and_messages(importer):
    said = ["STRING_TOO_LONG:Code: too large: a--b:Code__c --BAD_PICK:not in list:--", "LOCKED:try later", "it broke"]
    found = importer.read('"sf__Id","sf__Error",Name\n' + "".join(f'"","{text}",Nut\n' for text in said))
    assert [errors for _, errors in found] == [
        [("STRING_TOO_LONG", "Code__c", "Code: too large: a--b"), ("BAD_PICK", None, "not in list")],
        [("LOCKED", None, "try later")],
        [(None, None, "it broke")],
    ]


PANDERA = """,schema_context,column,check,check_number,failure_case,index
0,Column,weight,ge(0),0,-2.5,4.0
1,Column,weight,ge(0),0,-1.0,9.0
2,DataFrameSchema,,column_in_dataframe,,bin,
3,Column,iban,str_length(22),0,DE4450010517,4.0
4,Column,weight,is_whole,1,-2.5,4.0
5,DataFrameSchema,,column_in_schema,,note,
"""


def test_panderas_lines_are_one_reject_for_each_index_with_each_failing_value(importer):
    found = importer.rejects(importer.write(PANDERA))
    assert [(one.source_position, json.loads(one.record), [e["code"] for e in one.errors]) for one in found] == [
        ("4", {"weight": "-2.5", "iban": "DE4450010517"}, ["ge(0)", "str_length(22)", "is_whole"]),
        ("9", {"weight": "-1.0"}, ["ge(0)"]),
        (None, {"failure_case": "bin"}, ["column_in_dataframe"]),
        (None, {"failure_case": "note"}, ["column_in_schema"]),
    ]


@pytest.mark.parametrize("column", ["iban", "failure_case"])
def test_a_failing_value_is_redacted_by_either_name(importer, column):
    found = importer.rejects(importer.write(PANDERA), "--redact", column)
    assert len(found) == 4
    assert "DE445" not in repr(found)


def test_lines_of_one_position_are_one_row_wherever_they_are_and_lose_no_value(importer):
    lines = [(5, "A", "1.50"), (6, "A", "2"), (5, "B", "1e3"), (5, "A", "3")]
    content = "".join(f'{{"at":{at},"errorCode":"{code}","got":{got}}}\n' for at, code, got in lines)
    found = importer.rejects(importer.write(content, "r.jsonl"), "--position-column", "at")
    assert [(one.source_position, one.record, len(one.errors)) for one in found] == [
        ("5", '{"got":[1.50,1e3]}', 2),
        ("5", '{"got":3}', 1),
        ("6", '{"got":2}', 1),
    ]


def test_kettles_identical_rows_that_are_apart_are_one_only_if_they_have_a_key(importer):
    content = "sku,errorCount,errorCodes\n1,1,A\n2,1,A\n1,1,B\n"
    with_key = importer.rejects(importer.write(content), "--key", "sku")
    assert [(one.key["sku"], one.error_count) for one in with_key] == [("1", 2), ("2", 1)]
    assert len(importer.read(content)) == 3
