"""A proxy on loopback that refuses every request and forwards none. It shows what would have left the machine."""

import re
import socketserver
import threading


class RefusingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Refusal)
        self.refused = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def environ(self, exempt_hosts):
        """The variables that send a program here for every host but those and loopback."""
        url = f"http://127.0.0.1:{self.server_address[1]}"
        direct = ",".join(["localhost", "127.0.0.1", "::1", *sorted(exempt_hosts)])
        variables = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": direct}
        # Some programs read only one of the two spellings.
        return variables | {name.upper(): value for name, value in variables.items()}

    def take(self):
        """What was asked for since the last call, such as `CONNECT example.invalid:443`."""
        return [self.refused.pop(0) for _ in range(len(self.refused))]


class _Refusal(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.readline().decode(errors="replace")
        self.server.refused.append(re.sub(r"(?<=://)[^/\s]*@", "", " ".join(request.split()[:2])))
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
