"""Real HTTP on loopback, with faults on demand."""

import json
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    host: str
    path: str
    query: dict
    headers: object
    body: bytes


@dataclass
class Reply:
    status: int | None = 200  # None: the body is all that is sent, with no status line
    body: bytes | Iterable[bytes] = b""
    headers: dict = field(default_factory=dict)

    @classmethod
    def json(cls, value, status=200, **headers):
        return cls(
            status, json.dumps(value).encode(), {"Content-Type": "application/json", **headers}
        )


HANG_UP = Reply(None)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        target = urlsplit(self.path)  # a client that takes us for its proxy sends a whole URL
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(target.query))
        request = Request(
            self.command, self.headers["Host"], unquote(target.path), query, self.headers, body
        )
        self.server.requests.append(request)
        reply = self.server.answer(request)
        is_whole = isinstance(reply.body, bytes)
        headers = {"Content-Length": len(reply.body)} if is_whole else {"Connection": "close"}
        if reply.status:
            self.send_response(reply.status)
            for name, value in (headers | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
        for chunk in () if self.command == "HEAD" else [reply.body] if is_whole else reply.body:
            self.wfile.write(chunk)
        self.close_connection |= not (reply.status and is_whole)

    do_GET = do_HEAD = do_POST = do_PATCH = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.requests = answer, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose
            super().handle_error(*arguments)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class FileServer(Server):
    def __init__(self, root, tls=None):
        super().__init__(self._answer, tls)
        self.root, self._faults = root, defaultdict(list)

    def fail(self, suffix, fault, times=1000):
        """Answer requests for such a path with `fault(the true bytes)`."""
        self._faults[suffix] += [fault] * times

    def heal(self):
        self._faults.clear()

    def _answer(self, request):
        path = self.root / request.path.lstrip("/")
        data = path.read_bytes() if path.is_file() else None
        for suffix, faults in list(self._faults.items()):
            if request.path.endswith(suffix) and faults:
                return faults.pop(0)(data)
        return Reply(404) if data is None else Reply(200, data)
