"""A plain HTTP client of the API."""

from dataclasses import dataclass

import urllib3

from tests.support.server import eventually

# Generous, for an emulator on a busy machine.
PATIENCE = 90


@dataclass(frozen=True)
class Client:
    # It may have a path.
    url: str
    token: str
    tenant: str

    def send(self, method, path, json=None, *, headers=None, body=None):
        sent = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        url = self.url.rstrip("/") + path
        return urllib3.request(method, url, json=json, body=body, headers=sent, retries=False, timeout=PATIENCE)

    def call(self, method, path, json=None, **options):
        reply = self.send(method, path, json, **options)
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.data.decode()}"
        return reply.json() if reply.data else None

    def issue(self, role, tenant):
        return Client(self.url, self.call("POST", f"/tenants/{tenant}/keys", {"role": role})["key"], tenant)

    def register(self, name, url, target=None, **fields):
        return self.call("POST", "/tasks", {"name": name, "target": {"url": url, **(target or {})}, **fields})

    def trigger(self, name, **body):
        return self.call("POST", f"/tasks/{name}/trigger", body)["id"]

    def wait_for_run(self, run_id, state):
        def look():
            run = self.call("GET", f"/runs/{run_id}")
            assert run["state"] == state or not run["finished_at"], run
            return run["state"] == state and run

        return eventually(look, PATIENCE)

    def own(self, path):
        """A list's tasks or runs, less those of the rescan plugin, which a tenant has once it uses that."""
        items = self.call("GET", path)["items"]
        return [item for item in items if not item.get("task", item["id"]).startswith(("rescan:", "source:osv:"))]

    def wait_for_items(self, path, count):
        """Lists come from indexes, which may lag."""
        return eventually(lambda: len(items := self.own(path)) == count and items, PATIENCE)
