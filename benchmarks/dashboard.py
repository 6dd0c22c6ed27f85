"""python -m benchmarks.dashboard RUN

Seconds, in Chromium, from starting the command to its address, from there to the drawn run, and for one filter.
"""

import re
import shutil
import subprocess
import sys
from time import perf_counter

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    )
    page, started = browser.new_page(), perf_counter()
    command = [sys.executable, "-m", "ralm_lab", "dashboard", sys.argv[1], "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            serving = perf_counter()
            page.goto(address)
            page.wait_for_function(
                "['#spread .legendtext', '#curves .legendtext', '.record'].every(s => document.querySelector(s))"
            )
            opened, count = perf_counter(), page.locator("#count").inner_text()
            page.locator("#outcome").click()
            option = page.locator(".dash-dropdown-content").get_by_text("Wrong")
            option.hover()
            clicked = perf_counter()
            option.click()
            page.wait_for_function(
                "old => document.querySelector('#spread .legendtext')?.textContent == 'right (0)'"
                " && document.querySelector('#count').innerText != old",
                arg=count,
            )
            filtered = perf_counter()
            print(f"{count} start {serving - started:.2f} open {opened - serving:.2f} filter {filtered - clicked:.2f}")
        finally:
            server.terminate()
