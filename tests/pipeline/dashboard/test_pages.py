"""The dashboard's pages, in headless Chromium against a real server."""

import re
import shutil
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from claimwatch.schemas.labels import RUMOUR_DEFINITION
from tests.support.factories import (
    DELETED_TEXT,
    DUPLICATE_COUNT,
    INJECTION_TEXT,
    STUB_MODEL_NAME,
    make_thread,
    store_items,
)
from tests.support.synthetic import REPLIES, format_time, make_post

ALLOWED_URL_PREFIXES = ("http://127.0.0.1:", "data:")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser, server):
    """Fails the test if a script throws, or if the page sends a request to another host."""
    with browser.new_context(base_url=server.url) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(ALLOWED_URL_PREFIXES) or errors.append(request.url))
        page.clock.install()
        yield page
        assert errors == []


def test_search_open_and_review_work_with_only_the_keyboard(page, server):
    page.goto("#/?source=custom")
    expect(page.get_by_role("link", name=f"Story of {DUPLICATE_COUNT} claims")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("HARBOUR")
    expect(page.locator(".queue li")).to_have_count(1)
    expect(page.locator(".queue li")).to_contain_text(
        re.compile(r"(▲|▼|◆)(rumour|non-rumour|undetermined).*Ann.*\+6 replies\+1 quote")
    )
    expect(page.get_by_role("link", name="Open post")).to_have_attribute("href", "https://x.com/Ann/status/1001")
    page.get_by_label("Show the queue as it stood at").focus()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".claim > header")).to_contain_text("6 replies held (4 direct)41 reported by the platform")
    page.get_by_role("button", name="Show all 9 steps").press("Enter")
    expect(page.get_by_label("What changed it")).to_contain_text(re.compile("1 edit.*1 delete"))
    expect(page.get_by_label("Why")).to_contain_text("The claim alone scores")
    for _ in range(30):
        if not page.evaluate("document.activeElement.name === 'label'"):
            page.keyboard.press("Tab")
    for key in ("Space", "ArrowRight", "Tab", *"ok", "Tab", *"Kim", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".claim > header")).to_contain_text("reviewed: non-rumour")
    assert server.fetch_reviews("1001") == [("non-rumour", "ok", "Kim")]
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("HARBOUR")


def test_the_sliders_show_earlier_states_and_playback_reaches_the_latest(page):
    page.goto("#/?source=custom")
    expect(page.locator(".queue")).to_contain_text("lentil")
    page.get_by_label("Show the queue as it stood at").fill("10")
    expect(page.locator(".queue")).not_to_contain_text("lentil")
    expect(page.locator(".queue li", has_text="harbour")).to_contain_text("+3 replies")
    page.get_by_role("link", name="harbour").click()
    expect(page.locator(".post")).to_have_count(3)
    page.get_by_label("Step of the history").press("Home")
    expect(page.get_by_text("No replies by this moment.")).to_be_visible()
    page.get_by_role("button", name="Play").press("Enter")
    page.clock.run_for(10_000)
    expect(page.locator(".post")).to_have_count(6)
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_a_post_url_in_the_search_field_opens_its_claim(page):
    page.goto("")
    page.get_by_label("Search").fill("https://twitter.com/bob/status/1002?s=20")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("harbour bridge")


@pytest.mark.parametrize(("color_scheme", "width"), [("light", 1280), ("dark", 360)])
def test_markup_in_posts_is_not_parsed_and_no_page_overflows(page, server, color_scheme, width):
    review = {"source": "custom", "claim_id": "injection", "label": "rumour", "note": INJECTION_TEXT}
    assert server.send_request("api/reviews", "POST", json=review | {"reviewer": "<b>" * 30}).status_code == 201
    page.emulate_media(color_scheme=color_scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for url, expected_text in (
        ("#/?source=custom", "<script>"),
        ("#/health", "Items so far"),
        ("#/claim?source=custom&id=injection", re.compile("alone|no reply affects")),
    ):
        page.goto(url)
        expect(page.locator("main")).to_contain_text(expected_text)
        assert page.locator("main img, main script, main b:text('evil'), main [href^=javascript]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && !window.hacked")
    assert page.locator(".post .text").text_content() == INJECTION_TEXT


def test_an_open_page_removes_deleted_text_and_shows_the_previous_model(page, server):
    records = make_thread("c", 2, text=f"The {DELETED_TEXT} works is shut")
    records.append(make_post("r", "c", 200, f"My {DELETED_TEXT}?"))
    store_items(server.deployment, records, "changing", p_rumour=0.25)
    store_items(server.deployment, [], "changing")
    page.goto("#/claim?source=changing&id=c")
    expect(page.get_by_label("What changed it")).to_contain_text(f"another model: {STUB_MODEL_NAME} said 0.25")
    expect(page.get_by_label("Why")).to_contain_text("alone")
    page.get_by_label("Note").fill("unsaved draft")
    deletes = [{"op": "delete", "id": post_id, "seen_at": format_time(400)} for post_id in ("c", "r")]
    store_items(server.deployment, deletes, "changing")
    page.clock.run_for(5000)
    expect(page.get_by_label("What changed it")).to_contain_text("the claim was deleted")
    assert DELETED_TEXT not in page.content()
    expect(page.get_by_label("Note")).to_have_value("unsaved draft")


def test_a_thread_of_10000_posts_is_paginated_and_responsive(page, server):
    replies = [
        make_post(f"p{index}", f"p{index // 2 if index % 2 else 0}", index, f"{REPLIES[index % 7]} #{index}.")
        for index in range(1, 10_000)
    ]
    store_items(server.deployment, [make_post("p0"), *replies], "large", p_rumour=lambda _, size: 0.5 + size / 30_000)
    page.goto("#/claim?source=large&id=p0")
    expect(page.locator(".conversation")).to_contain_text("1 to 100 of 9,999 replies")
    assert page.locator("main *").count() < 2000
    slider = page.get_by_label("Step of the history")
    start_time = time.monotonic()
    for _ in range(5):
        slider.press("ArrowLeft")
    assert time.monotonic() - start_time < 10
    expect(page.locator(".conversation")).not_to_contain_text("9,999")
    slider.press("End")
    page.get_by_label("Find in replies").fill("#9876.")
    expect(page.locator(".post")).to_have_count(1)


def test_the_page_prompts_for_the_token_and_empty_pages_suggest_a_command(page, token_server):
    page.goto(token_server.url)
    for token, expected_text in (("wrong", "That token was refused"), (token_server.token, "claimwatch demo")):
        page.get_by_label("CLAIMWATCH_TOKEN").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(expected_text)
    for link_name, expected_text in (("Sample", "claimwatch alerts --dry-run"), ("Health", "Nothing is stored yet")):
        page.get_by_role("link", name=link_name).click()
        expect(page.locator("main")).to_contain_text(expected_text)


def test_a_cross_origin_page_cannot_read_write_or_embed_the_dashboard(page, server, tmp_path):
    script = """async ([apiUrl, review]) => {
        const body = JSON.stringify(review), headers = { "Content-Type": "application/json" };
        const results = await Promise.allSettled([
            fetch(apiUrl + "queue"),
            fetch(apiUrl + "reviews", { method: "POST", body, headers }),
            fetch(apiUrl + "reviews", { method: "POST", body: new Blob([body]), mode: "no-cors" }),
        ]);
        const frame = Object.assign(document.createElement("iframe"), { src: apiUrl + ".." });
        await new Promise((resolve) => ((frame.onload = resolve), document.body.append(frame)));
        return results.map((result) => result.status);
    }"""
    review = {"source": "custom", "claim_id": "quote", "label": "rumour"}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other_site:
        threading.Thread(target=other_site.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_site.server_port}/")
        assert page.evaluate(script, [f"{server.url}api/", review]) == ["rejected"] * 3
        other_site.shutdown()
    assert page.frames[1].locator(".brand").count() == 0
    assert server.fetch_reviews("quote") == []


def test_the_language_filter_is_kept_in_the_url_and_an_unreadable_claim_shows_no_probability(page, server):
    records = [
        *make_thread("english", 2, lang="en-GB"),
        *make_thread("spanish", 2, text="El puente está cerrado", lang="es"),
        *make_thread("link", 9, text="https://news.example/a", lang="en"),
    ]
    store_items(
        server.deployment, records, "languages", p_rumour=lambda claim_id, _: None if claim_id == "link" else 0.2
    )
    page.goto("#/?source=languages")
    expect(page.locator(".tagline")).to_have_text(RUMOUR_DEFINITION)
    expect(page.locator(".queue li")).to_have_count(3)
    language_input = page.get_by_role("combobox", name="Language")
    language_input.fill("EN")
    expect(page).to_have_url(re.compile("lang=EN"))
    page.reload()
    expect(language_input).to_have_value("EN")
    unreadable_text = "The model cannot read this claim"
    expect(page.locator(".queue .verdict")).to_have_text(["0.20▼non-rumour", f"◆undetermined{unreadable_text}"])
    expect(page.locator(".sparkline")).to_have_count(1)

    page.get_by_role("link", name="https://news.example/a").click()
    expect(page.locator(".claim-verdict")).to_contain_text(unreadable_text)
    expect(page.locator(".chart .run-label")).to_have_text(unreadable_text)
    expect(page.locator(".claim")).not_to_contain_text("0.50")
