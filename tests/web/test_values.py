from hypothesis import given
from hypothesis import strategies as st

from etl_ledger.rules.visible_text import from_visible, visible
from etl_ledger.web.console.values import value_html
from tests.support import reject, store


@given(st.text(" a\t\n\xa0\u200b\u202e\U000e0041אé"))
def test_what_is_shown_can_all_be_seen_and_reads_back(text):
    shown = visible(text)
    assert (shown.isprintable(), shown.strip(), visible(shown), from_visible(shown)) == (True, shown, shown, text)


def test_a_value_stays_text_and_each_part_of_a_key_is_isolated():
    assert value_html("<b> ") == '<bdi class="value">&lt;b&gt;<span class="unseen">␣</span></bdi>'
    assert value_html({"עיר": "חיפה", "n": "1"}).count("<bdi") == 4


def test_the_list_and_the_command_show_what_cannot_be_seen(db, web, command):
    store(db, reject(key={"sku": "A1 ", "shop": "\u200bx"}))
    assert web.get("/rejects").text.count('class="unseen"') == 2
    assert "sku=A1␣, shop=⟨U+200B⟩x" in command("rejects")


def test_jobs_and_their_codes_are_suggested(web, nights):
    page = web.get("/rejects").text
    assert all(f'<option value="{name}"></option>' in page for name in ("stock", "NEGATIVE", "NO_PRODUCT"))
    assert '<option value="NEGATIVE">' not in web.get("/rejects?job=stock").text
