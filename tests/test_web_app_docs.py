"""Serves the application in docs/web-apps.md on loopback, with a loopback provider behind it."""

import asyncio
import json
import runpy
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from page_files import save_examples


@pytest.fixture
def shop(folder, monkeypatch):
    """The page's application. Its model looks up the order in `order N`, and repeats all else."""
    save_examples("web-apps.md", folder)
    sent, peers = [], set()

    async def complete(request):
        body = await request.json()
        sent.append(body)
        peers.add(request.transport.get_extra_info("peername"))
        text, finish = body["messages"][-1]["content"], "stop"
        delta = {"content": f"heard {text}"}
        if text == "fail":
            return web.json_response({"error": {"message": "internal detail"}}, status=400)
        if text.startswith("order "):
            function = {"name": body["tools"][0]["function"]["name"], "arguments": f'{{"id": {text[6:]}}}'}
            delta = {"tool_calls": [{"index": 0, "id": f"c{len(sent)}", "function": function}]}
            finish = "tool_calls"
        chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    @asynccontextmanager
    async def serve():
        provider = web.Application()
        provider.router.add_post("/v1/chat/completions", complete)
        async with TestServer(provider) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", str(server.make_url("/v1")))
            monkeypatch.setenv("PROMPTLANG_MODEL", "openai:clerk")
            page = runpy.run_path("app.py")
            async with TestClient(TestServer(page["app"])) as client:
                page["app"][page["DB"]].executescript(
                    "replace into sessions values ('a', 'ann'), ('b', 'bob');"
                    "replace into orders values (1, 'ann', 'kettle shipped'), (2, 'bob', 'lamp delayed');"
                )

                async def say(token, message):
                    headers = {"Authorization": f"Bearer {token}"}
                    response = await client.post("/chat", json={"message": message}, headers=headers)
                    return response.status, await response.text()

                yield say

    return SimpleNamespace(serve=serve, sent=sent, peers=peers)


def asked(body):
    return [message["content"] for message in body["messages"] if message["role"] == "user"]


def test_two_users_have_their_own_orders_and_histories_across_a_restart(shop):
    async def main():
        async with shop.serve() as say:
            ann, bob = await asyncio.gather(say("a", "order 1"), say("b", "order 2"))
            assert "kettle shipped" in ann[1] and "lamp delayed" in bob[1]
            assert "no such order" in (await say("b", "order 1"))[1]
        async with shop.serve() as say:
            assert await say("a", "thanks") == (200, '{"reply": "heard thanks"}')
            await say("b", "bye")

    asyncio.run(main())
    ann, bob = shop.sent[-2:]
    assert [m["role"] for m in ann["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert asked(bob) == ["order 2", "order 1", "bye"]
    assert "kettle" in str(ann) and "lamp" not in str(ann)
    assert "lamp" in str(bob) and "kettle" not in str(bob)
    assert list(ann["tools"][0]["function"]["parameters"]["properties"]) == ["id"]


def test_messages_sent_at_once_are_all_kept_and_share_a_connection(shop):
    async def main():
        async with shop.serve() as say:
            await asyncio.gather(*(say("a", text) for text in "wxyz"))

    asyncio.run(main())
    assert sorted(asked(shop.sent[-1])) == list("wxyz")
    assert len(shop.peers) == 1


def test_refused_and_failed_requests_leave_the_history_alone(shop):
    async def main():
        async with shop.serve() as say:
            assert (await say("nobody", "hello"))[0] == 401
            assert (await say("a", 7))[0] == 400
            assert not shop.sent
            await say("a", "first")
            assert await say("a", "fail") == (502, "The assistant could not answer.")
            await say("a", "second")

    asyncio.run(main())
    assert asked(shop.sent[-1]) == ["first", "second"]
