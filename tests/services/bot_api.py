"""A loopback stand-in for Telegram's Bot API, with the limits and error shapes that its documentation gives."""

from contextlib import asynccontextmanager
from itertools import count

from aiohttp import web
from aiohttp.test_utils import TestServer

TOKEN, SECRET = "123456:stand-in-token", "stand-in-secret"


class Refusal(Exception):
    def __init__(self, status, description, **parameters):
        self.body = {"ok": False, "error_code": status, "description": description}
        self.body |= {"parameters": parameters} if parameters else {}


class BotApi:
    """`messages` and `notices` are what users see. `refusals` replace the next calls' results; None lets one pass."""

    def __init__(self):
        self.messages, self.notices, self.refusals = [], [], []
        self._ids = count(1)

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_post(f"/bot{TOKEN}/{{method}}", self._handle)
        async with TestServer(app, host="127.0.0.1", access_log=None) as server:
            url = f"http://127.0.0.1:{server.port}"
            yield {"TELEGRAM_API_URL": url, "TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_WEBHOOK_SECRET": SECRET}

    @property
    def texts(self):
        return [message["text"] for message in self.messages]

    def text_update(self, user, text, chat_type="private"):
        chat = {"id": user if chat_type == "private" else -100, "type": chat_type}
        message = {"message_id": next(self._ids), "date": 1, "chat": chat, "from": _user(user)}
        return {"update_id": next(self._ids), "message": message | ({"text": text} if text else {"sticker": {}})}

    def click_update(self, user, message):
        [[button]] = message["reply_markup"]["inline_keyboard"]
        query = {"id": str(next(self._ids)), "from": _user(user), "chat_instance": "1", "message": dict(message)}
        return {"update_id": next(self._ids), "callback_query": {**query, "data": button["callback_data"]}}

    async def push(self, client, update, secret=SECRET):
        """Post an update to the webhook, with no API key, and run the method that the response names."""
        headers = {"X-Telegram-Bot-Api-Secret-Token": secret} if secret else {}
        request = client.build_request("POST", "/telegram/webhook", json=update, headers=headers)
        request.headers.pop("X-API-Key", None)
        response = await client.send(request)
        if response.is_success and (call := response.json()):
            getattr(self, call.pop("method"))(**call)
        return response

    async def _handle(self, request):
        try:
            if self.refusals and (refusal := self.refusals.pop(0)):
                raise refusal
            result = getattr(self, request.match_info["method"])(**await request.json())
        except Refusal as refusal:
            return web.json_response(refusal.body, status=refusal.body["error_code"])
        return web.json_response({"ok": True, "result": result})

    def sendMessage(self, chat_id, text, reply_markup=None):
        chat = {"id": chat_id, "type": "private"}
        self.messages.append({"message_id": next(self._ids), "date": 1, "chat": chat, **_content(text, reply_markup)})
        return self.messages[-1]

    def editMessageText(self, chat_id, message_id, text, reply_markup=None):
        [old] = (m for m in self.messages if (m["chat"]["id"], m["message_id"]) == (chat_id, message_id))
        new = {name: old[name] for name in ("message_id", "date", "chat")} | _content(text, reply_markup)
        if new == old:
            raise Refusal(400, "Bad Request: message is not modified")
        self.messages[self.messages.index(old)] = new
        return new

    def answerCallbackQuery(self, callback_query_id, text="", show_alert=False):
        assert len(text) <= 200
        self.notices.append(text)


def _user(id):
    return {"id": id, "is_bot": False, "first_name": "Customer"}


def _content(text, reply_markup):
    if not text.strip():
        raise Refusal(400, "Bad Request: message text is empty")
    if len(text.encode("utf-16-le")) > 2 * 4096:
        raise Refusal(400, "Bad Request: message is too long")
    rows = (reply_markup or {}).get("inline_keyboard")
    if not all(1 <= len(button["callback_data"].encode()) <= 64 for row in rows or () for button in row):
        raise Refusal(400, "Bad Request: BUTTON_DATA_INVALID")
    return {"text": text, **({"reply_markup": reply_markup} if rows else {})}
