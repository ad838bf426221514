"""The rescan plugin's page, and its steps among users' tasks."""

import pytest
from playwright.sync_api import expect

from tests.console.test_accessibility import violations
from tests.rescan.samples import cyclonedx
from tests.rescan.scene import BLOCK_HIGH, osv, sbom
from tests.support.server import Server, eventually

LONG = f"123456789012.registry.example/platform/payments/Settlement-worker@sha256:{'ab' * 32}"


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("rescan"), env={"ONBEAT_RESCAN": "on"}) as started:
        yield started


def test_the_page_shows_what_is_waived_or_unjudged_and_steps_are_kept_apart(console, page, server):
    console.task("mine")
    console.open("/jobs")
    expect(page.locator("tbody tr")).to_have_count(2)
    console.call("PUT", "/policies/gate", BLOCK_HIGH)
    console.call("POST", "/policies/gate/activate")
    console.call("POST", "/advisories", osv("A-1", "yaml", severity="CRITICAL"))
    console.call("POST", f"/sboms?artifact={LONG}", sbom("yaml@1.0.0"))
    console.call("POST", "/sboms?artifact=opaque", cyclonedx({"type": "library", "name": "blob"}))
    eventually(lambda: console.call("GET", "/rescan/status")["settled"], 90)

    console.visit("/plugins/rescan")
    images, findings = (page.locator(f".card:has(h2:text-is('{title}'))") for title in ("Images", "Findings"))
    expect(images.get_by_role("row", name="opaque")).to_contain_text("incomplete")
    expect(images.get_by_role("row", name="opaque").locator(".good")).to_have_count(0)
    page.get_by_label("Image, package or advisory").fill("settlement")
    expect(images.locator("tbody tr")).to_have_count(1)
    for card in (images, findings):
        expect(card).to_contain_text("blockRule: severe")
        assert card.locator(".scroller").evaluate("box => box.scrollWidth <= box.clientWidth")

    console.press("Waive…")
    console.fill(Owner="payments", Justification="not exposed", Days="90")
    console.press("Add", "dialog")
    expect(findings).to_contain_text("Otherwise block")
    expect(images).to_contain_text("1 waived")
    assert violations(page) == []
    console.press("Revoke")
    console.press("Revoke", "dialog")
    expect(images).to_contain_text("blockRule: severe")
    images.get_by_role("link").click()
    console.sees(LONG, "h1")
    console.visit("/plugins/rescan/images/opaque")
    console.sees("has no purl")

    console.visit("/tasks")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Whose").select_option("true")
    expect(page.locator("tbody tr")).to_have_count(14)
    expect(page.get_by_role("button", name="Run now")).to_have_count(0)
    listed = [server.cli("tasks", *flags, "--tenant", console.tenant).stdout for flags in ([], ["--internal"])]
    assert [("mine" in text, "rescan:changes:plan" in text) for text in listed] == [(True, False), (False, True)]
