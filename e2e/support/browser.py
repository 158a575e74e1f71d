"""A real Chromium: the one in $CHROMIUM or on the PATH, else one that is installed now."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from e2e.support.waiting import TIMEOUT

# The first has no windows, toolbars or profiles, which cost a second of CPU for each page.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def _find():
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)


def _install():
    """None stands for Playwright's own build."""
    if os.geteuid() == 0 and platform.freedesktop_os_release()["ID"] == "debian":
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for step in (["update"], ["install", "--yes", "--no-install-recommends", NAMES[0]]):
            subprocess.run(["apt-get", "-qq", *step], check=True, env=environment)
        return _find()
    subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    return None


@contextmanager
def chromium():
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two runs of pytest may want to install it at once
        program = _find() or _install()
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()
