import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}


def run_examples(page):
    names = {}
    for example in EXAMPLES[page]:
        exec(compile(example, str(page), "exec"), names)
    return names


def test_the_readmes_examples_run_and_find_the_olive_oils_areas(capsys):
    from sklearn.metrics import adjusted_rand_score

    names = run_examples(PAGES[0])
    assert adjusted_rand_score(names["oils"].area, names["labels"]) > 0.7
    assert "weights[0]" in capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if EXAMPLES[page]], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "ppm" in run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
