"""Drives the console as an operator would."""

from datetime import UTC, datetime, timedelta
from itertools import count

from playwright.sync_api import expect

from tests.support.receiver import Reply
from tests.support.server import eventually

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
_tenants = count()


class Console:
    """The console in a tenant of its own, or in `default`, which has the plugin's jobs."""

    def __init__(self, page, server, receiver):
        self.page, self.server, self.receiver = page, server, receiver
        self.tenant = f"t{next(_tenants)}"
        server.call("PUT", f"/tenants/{self.tenant}", {"allowed_targets": ["*"]})

    def call(self, method, path, body=None):
        return self.server.call(method, path, body, headers={"Onbeat-Tenant": self.tenant})

    def task(self, name, **fields):
        return self.call("POST", "/tasks", {"name": name, "target": {"url": self.receiver.url(f"/{name}")}, **fields})

    def failure(self, name):
        """Makes the task if it is not there, and returns the id of a run that has failed."""
        self.receiver.answer(f"/{name}", Reply(500, "out of paper"))
        self.task(name, retry={"max_attempts": 1}, overlap="allow")
        run = self.call("POST", f"/tasks/{name}/trigger")["id"]
        eventually(lambda: self.call("GET", f"/runs/{run}")["state"] == "failed")
        return run

    def state_of(self, run):
        return self.call("GET", f"/runs/{run}")["state"]

    def clash(self):
        """Two tasks that want one mutex at the same time, in about three hours."""
        cron = f"0 {(datetime.now(UTC) + timedelta(hours=3)).hour} * * *"
        for name in ("export", "vacuum"):
            self.task(name, trigger={"cron": cron}, mutex=["warehouse"], expected_duration="4m")
        return cron

    def open(self, path, role="admin"):
        key = self.server.call("POST", f"/tenants/{self.tenant}/keys", {"role": role})["key"]
        self.page.goto(f"{self.server.url}/#key={key}")
        self.page.get_by_role("navigation").wait_for()
        self.visit(path)

    def link(self, path):
        return f"{self.server.url}/#{path}{'&' if '?' in path else '?'}tenant={self.tenant}"

    def visit(self, path):
        before = self.page.locator("main > *").first.element_handle()
        if self.page.url != self.link(path):
            self.page.goto(self.link(path))
            before.wait_for_element_state("hidden")
        expect(self.page.get_by_label("Loading")).to_have_count(0)

    def leave(self):
        """Call it before tidying up, or the page's next refresh may ask for what has just been deleted."""
        self.page.goto("about:blank")

    def press(self, name, within="main"):
        self.page.locator(within).get_by_role("button", name=name, exact=True).first.click()

    def freeze(self):
        """Holds back the page's reads, so that it goes on showing what it has. Returns what lets them through."""
        held = []
        self.page.route("**/*", lambda route: held.append(route) if route.request.method == "GET" else route.fallback())

        def thaw():
            for route in held:
                route.fallback()
            self.page.unroute_all()

        return thaw

    def lose_next_reply(self, pattern, method):
        """The request reaches the server, and its reply does not come back."""
        lost = []

        def lose(route):
            if lost or route.request.method != method:
                return route.fallback()
            lost.append(route.fetch())
            return route.abort()

        self.page.route(pattern, lose)

    def toasts(self, text):
        self.sees(text, ".toasts")

    def fill(self, **values):
        for label, value in values.items():
            self.page.get_by_label(label.replace("_", " "), exact=True).fill(value)

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)
