"""Headless Chromium that opens local files and reaches nothing else."""

import os
from contextlib import contextmanager

os.environ |= {"SE_AVOID_STATS": "true", "SE_OFFLINE": "true"}

from selenium import webdriver

_QUIET = (
    "--headless=new",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-dev-shm-usage",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-gpu",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-default-browser-check",
    "--no-first-run",
    "--no-pings",
    "--remote-debugging-pipe",
)


@contextmanager
def chromium(browser, driver):
    """Takes the paths of both programs, so that Selenium never looks for them."""
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for argument in (*_QUIET, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


def show(session, path, width=1440, height=900, theme="light", fragment=""):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    session.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    scheme = {"name": "prefers-color-scheme", "value": theme}
    session.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
    session.get("about:blank")
    session.get(path.absolute().as_uri() + fragment)
    settle(session)


def settle(session):
    """Waits for what the page draws in its next frame."""
    session.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
