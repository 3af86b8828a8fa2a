"""A stand-in for Telegram's Bot API on loopback, which holds a bot to the documented limits."""

import asyncio
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "123456:DUMMY-token-of-the-stand-in_0123456"


class Refusal(Exception):
    pass


class BotApi:
    """`sent` holds the bot's messages, `calls` all but its polls, and `broken` each limit that it broke."""

    def __init__(self, chat_gap=1.0):
        self.chat_gap = chat_gap
        self.sent, self.calls, self.broken, self.faults = [], [], [], []
        self.updates, self.next_id = [], 1000
        self._history, self._last, self._seen = [], {}, {}
        self._changed = threading.Condition()
        self._poll = 0
        api = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                try:
                    status, reply = 200, {"ok": True, "result": api._serve(self.path, body)}
                except Refusal as refusal:
                    status, description, *more = refusal.args
                    reply = {"ok": False, "error_code": status, "description": description}
                    reply |= {"parameters": more[0]} if more else {}
                data = json.dumps(reply).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("content-length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._changed:
            self._poll += 1
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    def push(self, **update):
        with self._changed:
            self.next_id += 1
            self.updates.append({"update_id": self.next_id, **update})
            self._history.append(self.updates[-1])
            self._changed.notify_all()

    def replay(self):
        """As if the bot had died before it confirmed anything."""
        with self._changed:
            self.updates = list(self._history)

    def say(self, user, text, chat=None, **more):
        chat = chat or {"id": user, "type": "private"}
        self.push(message={"message_id": 1, "date": 1, "from": _user(user), "chat": chat, "text": text, **more})

    def press(self, user, message, label, chat=None, under=None):
        (row,) = message["reply_markup"]["inline_keyboard"]
        data = next(button["callback_data"] for button in row if button["text"] == label)
        place = {"message_id": under or message["message_id"], "chat": chat or {"id": user, "type": "private"}}
        self.push(callback_query={"id": f"q{self.next_id}", "from": _user(user), "message": place, "data": data})

    async def next(self, user):
        """The next message to this user that the test has not seen."""
        index = self._seen[user] = self._seen.get(user, -1) + 1
        async with asyncio.timeout(30):
            while len(theirs := [each for each in self.sent if each["chat_id"] == user]) <= index:
                await asyncio.sleep(0.01)
        return theirs[index]

    async def text(self, user):
        return (await self.next(user))["text"]

    def _serve(self, path, body):
        bot, _, method = path[1:].partition("/")
        if bot != f"bot{TOKEN}":
            raise Refusal(401, "Unauthorized")
        with self._changed:
            if method == "getUpdates":
                return self._updates(body)
            self.calls.append((method, body, time.monotonic()))
            if method == "getMe":
                return {"id": 123456, "is_bot": True, "first_name": "Stand-in", "username": "stand_in_bot"}
            if method == "answerCallbackQuery":
                self._require(len(body.get("text", "")) <= 200, "MESSAGE_TOO_LONG")
                return True
            if method == "sendChatAction":
                self._require(body["action"] == "typing", "wrong parameter action in request")
                return True
            if method not in ("sendMessage", "editMessageReplyMarkup"):
                raise Refusal(404, "Not Found")
            if self.faults:
                raise self.faults.pop(0)
            chat, now = body["chat_id"], time.monotonic()
            if now - self._last.get(chat, -self.chat_gap) < self.chat_gap:
                self.broken.append("too fast")
                raise Refusal(429, "Too Many Requests: retry after 1", {"retry_after": 1})
            self._last[chat] = now
            return self._message(body) if method == "sendMessage" else True

    def _updates(self, body):
        self._poll = poll = self._poll + 1
        self._changed.notify_all()
        if "offset" in body:
            self.updates = [each for each in self.updates if each["update_id"] >= body["offset"]]
        self._changed.wait_for(lambda: self.updates or self._poll != poll, min(body.get("timeout", 0), 0.2))
        if self._poll != poll:
            raise Refusal(409, "Conflict: terminated by other getUpdates request")
        return self.updates[:100]

    def _message(self, body):
        self._require(body["text"].strip(), "message text is empty")
        self._require(len(body["text"].encode("utf-16-le")) <= 2 * 4096, "message is too long")
        for row in body.get("reply_markup", {}).get("inline_keyboard", ()):
            self._require(all(1 <= len(each["callback_data"].encode()) <= 64 for each in row), "BUTTON_DATA_INVALID")
        self.sent.append({**body, "text": body["text"].strip(), "message_id": len(self.sent) + 1})
        return {"message_id": len(self.sent)}

    def _require(self, condition, description):
        if not condition:
            self.broken.append(description)
            raise Refusal(400, f"Bad Request: {description}")


def _user(user):
    return {"id": user, "is_bot": False, "first_name": "Test", "username": f"user{user}"}
