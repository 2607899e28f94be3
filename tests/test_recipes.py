from tests.recipes import MOST_LINES, recipes
from tests.recorded import FOLDER, MACHINE_PATH, recorded
from tests.support import ROOT


def test_each_recipe_is_short_and_a_test_runs_it():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    found = {
        (page.stem, name): text for page in (ROOT / "docs").glob("*.md") for name, text in recipes(page.stem).items()
    }
    assert found
    assert [key for key, text in found.items() if len(text.splitlines()) > MOST_LINES] == []
    assert [(page, name) for page, name in found if f'recipe("{page}", "{name}")' not in tests] == []


def test_what_was_recorded_has_no_path_of_a_machine():
    names = [str(path.relative_to(FOLDER)) for path in FOLDER.glob("*/**/*.*") if path.suffix != ".pyc"]
    assert names
    assert {name: found.group() for name in names if (found := MACHINE_PATH.search(recorded(name)))} == {}
