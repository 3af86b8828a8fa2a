"""A model on loopback that asks for one file a turn. Its last words are the seconds that a turn took.

The time runs from a conversation's first request to its last, so every client is timed alike, and none for its start.
"""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TURNS = 20


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # one write for each reply
    began = 0.0

    def do_POST(self):
        # Counted and not parsed, so that the server's own time stays small beside any client's.
        request = self.rfile.read(int(self.headers["content-length"]))
        turn = request.count(b'"tool_call_id"')
        assert request.count(b"the last note") == turn, "a tool's result is not the file's text"
        if not turn:
            Model.began = time.perf_counter()
        if turn < TURNS:
            function = {"name": "fs_read", "arguments": '{"path": "notes.txt"}'}
            said = {"tool_calls": [{"index": 0, "id": f"call_{turn}", "type": "function", "function": function}]}
        else:
            said = {"content": str((time.perf_counter() - Model.began) / TURNS)}
        streams = b'"stream":true' in request
        choice = {"index": 0, "finish_reason": "tool_calls" if turn < TURNS else "stop"}
        choice["delta" if streams else "message"] = {"role": "assistant", **said}
        usage = {"prompt_tokens": len(request) // 4, "completion_tokens": 9, "total_tokens": len(request) // 4 + 9}
        about = {"id": "1", "object": "chat.completion" + ".chunk" * streams, "created": 1, "model": "bench"}
        reply = json.dumps({**about, "choices": [choice], "usage": usage})
        body = (f"data: {reply}\n\ndata: [DONE]\n\n" if streams else reply).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
