"""Agents, their keys and a request's preview in the console."""

from tests.console.driver import MARKUP
from tests.support.server import eventually


def test_a_queue_without_an_agent_shows_and_so_does_the_agent_that_comes(console, page):
    console.open("/keys")
    console.press("Issue a key")
    page.get_by_label("Role").select_option("agent")
    console.fill(Queues="db, web")
    console.press("Issue", "dialog")
    console.sees("Copy it now", "dialog")
    page.keyboard.press("Escape")
    console.sees("agent of db, web")

    console.visit("/new-task")
    page.get_by_label("Target type").select_option("agent")
    console.fill(Name="backup", Command="pg_dump orders", **{"Agents' queue": "db"})
    console.press("Create task")
    console.sees("Settings")
    console.sees("pg_dump orders")
    console.call("POST", "/tasks/backup/trigger")
    console.visit("/agents")
    for text in ("No agents", "No live agent", "1 waiting"):
        console.sees(text)
    assert console.call("POST", "/agents/db-1/claim", {"queues": ["db"], "version": MARKUP})["attempts"]
    for text in ("db-1", "Served", MARKUP):
        console.sees(text)
    page.get_by_role("link", name="backup", exact=True).click()
    console.sees("agent:db-1")


def test_the_editor_previews_the_request_and_keeps_its_credentials(console):
    auth = {"basic": {"username": "ops", "password": "written-password"}}
    target = {"url": "https://api.example/v1", "auth": auth, "encoding": "text", "input": MARKUP}
    console.task("report", target=target, params={"region": "eu west"})
    console.open("/tasks/report/edit")
    console.fill(Path="/{params.region}/{event.id}")
    for text in (
        "POST https://api.example/v1/eu%20west/",
        "Authorization: Basic [redacted]",
        MARKUP,
        "written: event.id",
    ):
        console.sees(text, ".preview")
    console.press("Save changes")
    eventually(lambda: console.call("GET", "/tasks/report")["revision"] == 2)
