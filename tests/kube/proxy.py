"""A loopback proxy to the test's API server, which records calls and can hold some back."""

import json
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    method: str
    path: str
    body: str
    status: int | None = None


@contextmanager
def proxy_to(plane, kubeconfig):
    with Proxy(plane, kubeconfig) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.release()
            proxy.shutdown()


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, plane, kubeconfig):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.plane = plane
        self.tls = ssl.create_default_context(cafile=plane.folder / "tls.crt")
        self.calls = []
        self.held = []
        self.late_pod_events = []  # sent ahead of the next event of a watch on pods
        self.rewrite = lambda line: line  # of each answer
        self._holds = lambda call: False
        self._released = threading.Event()
        config = json.loads(kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        self.kubeconfig = kubeconfig.with_suffix(f".{self.server_port}")
        self.kubeconfig.write_text(json.dumps(config))

    def hold(self, which):
        """Such calls go on at `release`, even if their sender is gone by then."""
        self._holds = which

    def release(self):
        self._released.set()

    def writes(self, part):
        return [call for call in self.calls if call.method != "GET" and part in call.path]

    def admit(self, call):
        self.calls.append(call)
        if self._holds(call) and not self._released.is_set():
            self.held.append(call)
            self._released.wait()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        link = HTTPSConnection("127.0.0.1", self.server.plane.port, context=self.server.tls)
        with closing(link) as self.link, suppress(OSError, HTTPException):  # either end hung up
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, self.path, body.decode())
        self.server.admit(call)
        headers = {
            k: self.headers[k] for k in ("Authorization", "Content-Type") if k in self.headers
        }
        self.link.request(self.command, self.path, body, headers)
        answer = self.link.getresponse()
        call.status = answer.status
        self.send_response_only(answer.status)
        for key in ("Content-Type", "Retry-After"):
            if key in answer.headers:
                self.send_header(key, answer.headers[key])
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        watches_pods = "/pods?" in self.path and "watch=" in self.path
        for line in answer:
            while watches_pods and self.server.late_pod_events:
                self._chunk(json.dumps(self.server.late_pod_events.pop()).encode() + b"\n")
            self._chunk(self.server.rewrite(line))
        answer.close()
        self._chunk(b"")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
