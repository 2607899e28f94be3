"""The console's forms for sending back, without a browser."""

import html
import json
import re

from tests.repair.conftest import record_id
from tests.web.test_pages import MARKUP


def inputs(page):
    """What a browser would send of a form's fields."""
    found = re.findall(r'<input [^>]*?name="([^"]+)" value="([^"]*)"', page.text)
    found += re.findall(r'<textarea [^>]*?name="([^"]+)"[^>]*>\n([^<]*)</textarea>', page.text)
    return {name: re.sub(r"\r\n?|\n", "\r\n", html.unescape(value)) for name, value in found}


def send(web, preview):
    return web.post(str(preview.url), data={"note": MARKUP})


def test_a_row_of_many_awkward_values_comes_through_its_form_unchanged_but_for_the_edit(loop, web):
    row = {"id": 1, MARKUP: MARKUP, "lines": "\na\r\nb\r", "none": None, "empty": "", "pad": " x ", "amount": -1}
    row |= {f"c{n}": n for n in range(600)}
    loop.reject(1, json.dumps(row))
    form = web.get("/send-back", params={"id": record_id(1).hex()})
    fields = inputs(form)
    assert fields["name-0"] == "amount"
    preview = web.post("/send-back/row", data=fields | {"value-0": "2.50", "null-7": "on"})
    sent = send(web, preview)
    assert "Sent back 1 record." in sent.text
    assert json.loads(loop.repair()[1][0]) == row | {"amount": 2.5, "c0": None}
    assert not any("<i x" in page.text for page in (form, preview, sent, web.get("/corrections")))


def test_a_field_is_set_in_all_that_match_and_withdrawn_again(loop, web):
    for number, code in enumerate("AAB"):
        loop.reject(number, code=code)
    assert "all open records that match" in web.get("/send-back?code=A").text
    preview = web.post("/send-back?code=A", data={"column": ["amount", ""], "value": ["1", ""]})
    assert ("2 records can go back." in preview.text, loop.corrections()) == (True, [])
    send(web, preview)
    assert loop.outcomes() == {0: ("waiting", "open"), 1: ("waiting", "open")}
    form = {"every": "true", "note": "no", "seen": inputs(web.get("/corrections?job=orders"))["seen"]}
    loop.send_back(2)  # after the page was drawn
    assert "Withdrew 2" in web.post("/corrections/withdraw?job=orders", data=form).text


def test_a_file_that_cannot_be_read_comes_back_to_the_form_with_the_cause(web):
    answer = web.post("/send-back/upload", files={"file": ("a.csv", b"a,b\n1,2\n")}, data={"encoding": "", "job": ""})
    assert (answer.status_code, "Nothing was sent: " in answer.text, 'type="file"' in answer.text) == (400, True, True)
