"""The attention page, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import PIECES, tiny_model

from minibert import BertTokenizer, attention_page

MARKUP = "</script><img src=x onerror=alert(1)><!--"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    browser_path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if browser_path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path, args=QUIET).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on(
            "request", lambda request: request.url.startswith("file:") or problems.append(request)
        )
        yield page
        assert problems == []


def test_at_128_tokens_by_pointer_and_by_keyboard(page, tmp_path):
    tokenizer = BertTokenizer(PIECES)
    tokenizer.add_tokens([MARKUP])
    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=128)
    text = MARKUP + " the cat sat on mat" * 25
    attention_page(model, tokenizer, text).save(tmp_path / "maps.html")
    page.goto((tmp_path / "maps.html").as_uri())
    batch = tokenizer(text, return_tensors="pt")
    assert page.locator("#tokens button").all_text_contents() == batch.tokens()
    assert batch.tokens()[1] == MARKUP
    assert page.locator("img").count() == 0

    page.keyboard.press("Tab")
    for key in ("ArrowDown", "ArrowRight", "ArrowDown", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert page.inner_text("#title") == "Layer 1, head 1"
    assert page.inner_text("#readout").startswith("“the” looks at")

    page.get_by_label("Layer 0, head 3").click()
    page.get_by_label("Layer 1, head 0").hover()
    assert page.inner_text("#title") == "Layer 1, head 0"
    page.locator("#tokens button").nth(100).hover()
    assert page.inner_text("#title") == "Layer 0, head 3"
    weights = model(**batch, output_attentions=True).attentions[0][0, 3, 100]
    drawn = page.evaluate("tokens.map((_, column) => shade(chosen.map, chosen.token, column) ** 2)")
    assert drawn == pytest.approx(weights.tolist(), abs=0.004)


def test_in_a_notebook(page):
    page.set_content(attention_page(tiny_model(), BertTokenizer(PIECES), 'a "cat"')._repr_html_())
    assert page.frame_locator("iframe").locator("#title").inner_text() == "Layer 0, head 0"
