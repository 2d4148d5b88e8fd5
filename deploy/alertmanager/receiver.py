"""Stands in for a pager: prints a line for each of Alertmanager's messages. Give it HOST:PORT."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Printer(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        summaries = (alert["annotations"].get("summary", "") for alert in message["alerts"])
        print(f"{message['receiver']}, {message['status']}:", *summaries, flush=True)
        self.send_response_only(204)
        self.end_headers()


if __name__ == "__main__":
    host, _, port = sys.argv[1].partition(":")
    HTTPServer((host, int(port)), Printer).serve_forever()
