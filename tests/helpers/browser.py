"""Headless Chromium, driven over its DevTools pipe, which needs no driver and no port."""

import base64
import json
import os
import select
import shutil
import subprocess

import pytest

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
PATIENCE = 120


class Browser:
    def __init__(self, profile):
        command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")  # it refuses to start as root otherwise
        # Chromium reads descriptor 3 and writes descriptor 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._unread, self._serial, self._session, self._events = b"", 0, {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.resize(1400, 1000)

    def close(self):
        try:
            self._process.communicate(timeout=20)  # it quits when its pipe closes
        finally:
            self._process.kill()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium hangs"
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def send(self, method, **params):
        self._serial += 1
        request = {"id": self._serial, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._serial:
            pass
        assert "error" not in message, message
        return message["result"]

    def _seen(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def open(self, url):
        self._events.clear()
        self.send("Page.navigate", url=url)
        while not self._seen("Page.loadEventFired"):
            self._receive()

    @property
    def requests(self):
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    @property
    def complaints(self):
        """Exceptions, and all that reached the console since the page was opened."""
        self.evaluate("0")  # its reply comes after every earlier event
        kinds = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        return [event for kind in kinds for event in self._seen(kind)]

    def evaluate(self, expression):
        # As JSON text, which carries lone surrogates unharmed.
        wrapped = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        reply = self.send("Runtime.evaluate", expression=wrapped, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return json.loads(reply["result"]["value"])

    def each(self, selector, expression):
        """The expression's value for each element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def rows(self, selector):
        return self.each(f"{selector} tbody tr", "[...e.cells].map(cell => cell.textContent)")

    def click(self, selector, text=""):
        """Clicks the first match that holds the text, and lets the events that follow run."""
        self.evaluate(
            f"([...document.querySelectorAll({json.dumps(selector)})]"
            f".find(e => e.textContent.includes({json.dumps(text)}))"
            ".dispatchEvent(new MouseEvent('click', {bubbles: true, cancelable: true})),"
            "new Promise(done => setTimeout(done)))"
        )

    def enter(self, selector, value):
        """Sets a field or a menu."""
        events = "['input', 'change'].map(name => e.dispatchEvent(new Event(name)))"
        assert self.each(selector, f"(e.value = {json.dumps(value)}, {events})")

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
