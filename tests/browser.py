"""Drive Prefect's two UIs in Chromium."""

import shutil
from contextlib import contextmanager

from conftest import require

UIS = {"first": "", "second": "/v2"}
_INPUTS = "textarea, input, [contenteditable]"


@contextmanager
def open_page(width=1280, height=1000):
    """`page.dialogs` holds what any script has alerted."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    require(chromium, "Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        page = browser.new_context(viewport={"width": width, "height": height}).new_page()
        page.set_default_timeout(60_000)
        page.dialogs = []
        page.on("dialog", lambda dialog: (page.dialogs.append(dialog.message), dialog.dismiss()))
        yield page
        browser.close()


def field(page, label):
    has_input = "ancestor::*[.//textarea or .//input or .//*[@contenteditable]][1]"
    return page.get_by_text(label).first.locator(f"xpath={has_input}").locator(_INPUTS).first


def open_form(page, server, ui, name):
    deployment = server.get(f"/deployments/name/{name}").json()
    page.goto(f"{server.url[:-4]}{ui}/deployments/deployment/{deployment['id']}/run")
    page.get_by_text("More settings").wait_for()


def submit(page, values):
    """Returns the new run."""
    for label, value in values.items():
        field(page, label).fill(value)
    page.wait_for_timeout(1000)  # the first UI takes typed values after a delay
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    assert created.value.ok, created.value.text()
    return created.value.json()


def follow(page, name):
    """Click a link, and return the page that it opens. The first UI opens a new tab."""
    link = page.get_by_role("link", name=name, exact=True).first
    if link.get_attribute("target") != "_blank":
        link.click()
        return page
    with page.context.expect_page() as opened:
        link.click()
    return opened.value
