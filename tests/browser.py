"""Headless browsers with no network: Chromium through DevTools' pipes, and Firefox through Marionette."""

import base64
import itertools
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
FLAGS = """
    --headless --no-sandbox --disable-gpu --remote-debugging-pipe --no-first-run --disable-extensions
    --disable-background-networking --disable-component-update --disable-breakpad --no-proxy-server
    --disable-dev-shm-usage --hide-scrollbars
""".split()
DRAWN = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
PREFERENCES = {
    "marionette.port": 0,  # any free one on loopback
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.download.folderList": 2,  # the folder of browser.download.dir
    "browser.download.alwaysOpenPanel": False,
}


def downloaded(folder):
    """Waits for the one file that a browser is saving, and returns its name and text."""
    deadline = time.monotonic() + 60
    while not (
        files := [f for f in Path(folder).iterdir() if f.suffix in (".csv", ".svg") and f.stat().st_size]
    ):
        assert time.monotonic() < deadline, "nothing was saved"
        time.sleep(0.02)
    text = files[0].read_text()
    files[0].unlink()
    return files[0].name, text


class Browser:
    def __init__(self, profile):
        flags = [*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._ids, self._unread, self._session, self.events = itertools.count(1), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        offline = {"offline": True, "latency": 0, "downloadThroughput": 0, "uploadThroughput": 0}
        self.call("Network.emulateNetworkConditions", **offline)
        self._downloads = Path(profile, "saved")
        self._downloads.mkdir(parents=True, exist_ok=True)
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(self._downloads))

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        os.write(self._process.stdin.fileno(), json.dumps(request).encode() + b"\0")
        while (message := self._next()).get("id") != request["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, path, width=1366, height=768, view=""):
        """`view` is the end of the address, from its # on."""
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        for url in ("about:blank", Path(path).resolve().as_uri() + view):  # so that it is loaded afresh
            self.events.clear()
            self.call("Page.navigate", url=url)
            while not self._seen("Page.loadEventFired"):
                self._next()
        self.js(DRAWN)

    def js(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e`."""
        return self.js(f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => {expression})")

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "e.innerText")]

    def click(self, selector):
        """With the mouse, so that what lies over the element gets the click."""
        box = self._with(selector, "e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
        self.js(DRAWN)

    def choose(self, selector, text):
        option = f"[...e.options].find((option) => option.text === {json.dumps(text)})"
        self._with(selector, f"e.value = {option}.value, e.dispatchEvent(new Event('change'))")
        self.js(DRAWN)

    def type(self, selector, text):
        self._with(selector, "e.focus(), e.select()")
        self.call("Input.insertText", text=text)
        self.js(DRAWN)

    def save(self, selector):
        self.click(selector)
        return downloaded(self._downloads)

    def back(self):
        self.js("new Promise((done) => (addEventListener('popstate', () => done()), history.back()))")
        self.js(DRAWN)

    def print(self, path):
        """As the print dialog does by default: on A4, without background graphics."""
        pdf = self.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"]
        Path(path).write_bytes(base64.b64decode(pdf))

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    @property
    def complaints(self):
        """Since the page was opened: all console output, exceptions and requests for anything else."""
        noise = self._seen("Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Log.entryAdded")
        return (
            noise + self._seen("Network.requestWillBeSent")[1:] + self._seen("Page.javascriptDialogOpening")
        )

    def _with(self, selector, expression):
        return self.js(f"((e) => ({expression}))(document.querySelector({json.dumps(selector)}))")

    def _seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium does not answer"
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self.events.append(message := json.loads(text))
        return message


class Firefox:
    def __init__(self, profile):
        self.downloads = Path(profile, "saved")
        self.downloads.mkdir()
        preferences = PREFERENCES | {"browser.download.dir": str(self.downloads)}
        lines = [f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in preferences.items()]
        Path(profile, "user.js").write_text("".join(lines))
        self._process = subprocess.Popen(
            [FIREFOX, "--headless", "--no-remote", "--marionette", "--profile", profile],
            env=os.environ | {"HOME": str(profile)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._port, self._stream = Path(profile, "MarionetteActivePort"), None

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        if self._stream:
            self._stream.close()

    def call(self, command, **parameters):
        if not self._stream:
            self._connect()
        request = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(request), request))
        self._stream.flush()
        _, _, error, result = self._next()
        assert not error, error
        return result.get("value")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)"
        return [" ".join(text.split()) for text in self.call("ExecuteScript", script=script, args=[selector])]

    def click(self, selector):
        (element,) = self.call("FindElement", using="css selector", value=selector).values()
        self.call("ElementClick", id=element)

    def _connect(self):
        deadline = time.monotonic() + 120
        while not (self._port.exists() and self._port.read_text()):
            assert time.monotonic() < deadline and self._process.poll() is None, "Firefox did not start"
            time.sleep(0.05)
        with socket.create_connection(("127.0.0.1", int(self._port.read_text())), timeout=120) as link:
            self._stream = link.makefile("rwb")
        self._next()  # its greeting
        self.call("NewSession")

    def _next(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox ended"
            length += byte
        return json.loads(self._stream.read(int(length)))
