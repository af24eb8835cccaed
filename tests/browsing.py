"""Debian's Chromium, and a user of the web app in it, for the tests and the benchmarks."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from headwater.server.door import COOKIE

CHROMIUM = shutil.which("chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def launched():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


class Visit:
    """It notes whatever a page should never do: fail, open an alert, break its policy, or ask another host."""

    def __init__(self, browser, user, **options):
        url, self.user, self.trouble = user.server.url, user, []
        self.context = browser.new_context(base_url=url, **{"viewport": {"width": 1440, "height": 900}} | options)
        self.context.set_default_timeout(90_000)
        self.context.add_cookies([{"name": COOKIE, "value": user.token, "url": url}] * bool(user.token))
        page = self.page = self.context.new_page()
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("dialog", lambda own: own.accept() if own.type == "beforeunload" else self.trouble.append(own))
        page.on("console", lambda line: "Content Security" in line.text and self.trouble.append(line.text))
        page.on("request", lambda own: own.url.startswith((url, "data:", "blob:")) or self.trouble.append(own.url))
        page.on("response", lambda reply: reply.status == 500 and self.trouble.append(reply.url))

    def go(self, path=""):
        """A path without a slash in front is within the user's organisation."""
        return self.page.goto(path if path.startswith("/") else f"/app/{self.user.org}/{path}".rstrip("/"))

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).first.click()

    def submit(self, opener, button, within=None, **fields):
        """Open a dialog, fill it in and send it."""
        self.press(opener, within)
        dialog = self.page.locator("dialog[open]")
        for name, value in fields.items():
            control = dialog.locator(f"[name={name}]:not([type=hidden])")
            if control.count() > 1:
                control.and_(dialog.locator(f"[value={value}]")).check()
            else:
                control.select_option(value) if control.evaluate("own => own.options") else control.fill(value)
        self.press(button, dialog)
        return dialog

    def lines(self, chart=0):
        """What a chart has drawn, by name."""
        self.page.locator("hw-chart").nth(chart).locator(".line").first.wait_for(state="attached")
        drawn = "own => Object.fromEntries(own.chart.lines.map(line => [line.name, line.y]))"
        return self.page.locator("hw-chart").nth(chart).evaluate(drawn)

    def box(self, id):
        return self.page.locator(f'.node[data-id="{id}"]')

    def drag(self, start, end):
        """With the mouse, from an element to another or to a point."""
        start.scroll_into_view_if_needed()
        self.page.mouse.move(*middle_of(start))
        self.page.mouse.down()
        self.page.mouse.move(*(end if isinstance(end, tuple) else middle_of(end)), steps=5)
        self.page.mouse.up()


def middle_of(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
