from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import require_executable

# OHIF needs WebGL, and the browser has no business with the network.
FLAGS = [
    "--enable-unsafe-swiftshader",
    "--use-angle=swiftshader",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def browser(width=1280, height=800):
    chromium = require_executable("chromium")
    with sync_playwright() as playwright:
        instance = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield instance.new_page(viewport={"width": width, "height": height})
        instance.close()
