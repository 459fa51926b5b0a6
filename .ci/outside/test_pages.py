"""The monitor and Swagger UI in headless Chromium. Screenshots go to target/ci/screenshots."""

import itertools
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from conftest import GMAP, ROOT, eventually

SHORT_WAITS = "resilience4j.retry.instances.bidservice.waitDuration: 1s\n"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements("css selector", selector))[0]

    def text(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
        return " ".join(" ".join(self.driver.execute_script(script, selector)).split())

    def shows(self, selector, text):
        eventually(lambda: text in self.text(selector))

    def look(self, name, width, height, scheme):
        """Takes a screenshot, and checks that nothing sticks out sideways."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        )
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
        assert self.driver.execute_script("return document.documentElement.scrollWidth") <= width
        folder = ROOT / "target/ci/screenshots"
        folder.mkdir(parents=True, exist_ok=True)
        self.driver.save_screenshot(folder / f"{name}.png")

    def assert_is_self_contained(self):
        script = "return performance.getEntriesByType('resource').map(e => e.name).filter(url => !url.startsWith(location.origin))"
        assert self.driver.execute_script(script) == []
        assert [entry for entry in self.driver.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def page():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        "--window-size=1366,900",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Page(driver)


def test_the_monitor_tells_an_outage_as_it_happens(up, page):
    system = up(SHORT_WAITS)
    page.driver.get(f"{system.bids}/admin/monitor")
    page.shows("#path", "userservice ✓ up")
    page.find("#send").click()
    page.shows("#feed", "Demo bid answered 201")
    page.find("#trickle").click()
    page.shows("#calls", "userservice: GET /tenant/{tenantId}")

    system.tell("stop", "userservice")
    page.shows("#feed", "Attempt 2 of 3 failed: connection refused; next in 1s")
    page.shows("#path", "breaker ✕ open half-open in")
    page.shows("#path", "userservice ✕ down")
    markup = "<img src=x onerror=alert(1)>"
    system.call(
        f"{system.bids}/bid", {"bidname": "x", "tenant": {"tenantId": markup}}, prefer="respond-async"
    )
    page.shows("#tables", markup)
    page.shows("#outcome-legend", "pending 1")
    assert page.find("#outcomes text.mark").get_attribute("textContent") == "open"
    page.look("monitor-phone", 390, 2400, "light")
    page.look("monitor-dark", 1366, 1700, "dark")
    page.look("monitor", 1366, 800, "light")

    system.tell("stop", "bidservice")
    page.shows("#lost", "does not answer")
    system.tell("start", "bidservice")
    page.shows("#connection", "live")
    assert page.text("#lost") == ""
    page.assert_is_self_contained()


def test_the_monitor_asks_for_its_token_once_and_works_by_keyboard(up, page):
    system = up("gmap.admin.token: s3cret")
    page.driver.get(f"{system.bids}/admin/monitor")
    page.shows("#login", "needs the admin token")
    ActionChains(page.driver).send_keys("wrong", Keys.ENTER).perform()
    page.shows("#login", "not the token")
    ActionChains(page.driver).send_keys("s3cret", Keys.ENTER).perform()
    page.shows("#path", "breaker ✓ closed")
    page.driver.refresh()
    page.shows("#path", "breaker ✓ closed")

    def press(name):
        for _ in range(40):
            ActionChains(page.driver).send_keys(Keys.TAB).perform()
            if page.driver.switch_to.active_element.accessible_name == name:
                return ActionChains(page.driver).send_keys(Keys.ENTER).perform()
        pytest.fail(f"{name} cannot be reached by keyboard")

    Select(page.find("#fault-duration")).select_by_visible_text("10m")
    press("Switch on")
    page.shows("#faults", "calls to userservice: 100% errors")
    press("Switch off the fault on calls to userservice")
    page.shows("#feed", "Fault on userservice switched off")
    press("Force open bidservice")
    page.shows("#path", "forced open")
    assert page.driver.switch_to.active_element.accessible_name == "Force open bidservice"
    press("Close bidservice")
    page.shows("#path", "breaker ✓ closed")
    system.call(f"{system.bids}/bid")
    page.shows("#calls", "GET /bid")
    press("Reset")
    page.shows("#calls", "No calls")
    assert "s3cret" not in page.driver.execute_script(
        "return performance.getEntries().map(e => e.name).join()"
    )

    page.driver.get(f"{system.users}/admin/monitor")
    page.find("#login:not([hidden]) #token").send_keys("s3cret", Keys.ENTER)
    page.shows("#path", "userservice ✓ up")
    page.look("monitor-userservice", 1366, 1100, "light")
    page.assert_is_self_contained()


def test_swaggers_examples_create_a_tenant_and_a_bid(up, page):
    system = up()
    for url, operation in ((system.users, "tenants-create_tenant"), (system.bids, "bids-create_bid")):
        page.driver.get(f"{url}/swagger-ui.html")
        block = f"#operations-{operation}"
        page.find(f"{block} .opblock-summary-control").click()
        eventually(lambda block=block: "acme" in page.find(f"{block} textarea").get_attribute("value"))
        page.driver.execute_script("arguments[0].click()", page.find(f"{block} .execute"))
        page.shows(f"{block} .live-responses-table .response-col_status", "201")
        page.assert_is_self_contained()
    page.look("swagger", 1366, 1500, "light")


def test_a_report_fits_the_screen_and_no_labels_collide(page, tmp_path):
    fix = (
        "resilience4j.circuitbreaker.instances.pricing: {recordExceptions: all, waitDurationInOpenState: 9s}"
    )
    (tmp_path / "fix.yml").write_text(fix)
    flags = ["--compare=fix.yml", "--report=report.html"]
    subprocess.run([GMAP, "simulate", ROOT / "examples/shop/day.yml", *flags], cwd=tmp_path, check=False)
    page.driver.get((tmp_path / "report.html").as_uri())
    page.shows("table", "Settings that differ")
    page.look("report-phone", 390, 800, "dark")
    page.look("report", 1200, 1400, "light")
    script = "return [...document.querySelectorAll('text')].map(e => e.getBoundingClientRect().toJSON())"
    for a, b in itertools.combinations(page.driver.execute_script(script), 2):
        assert (
            a["right"] <= b["left"]
            or b["right"] <= a["left"]
            or a["bottom"] <= b["top"]
            or b["bottom"] <= a["top"]
        )
