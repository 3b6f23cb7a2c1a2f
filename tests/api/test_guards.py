"""What the server refuses. Every request goes to a loopback port that the test has opened."""

import asyncio
import json

import pytest

from rwkv_web.cli.api import application
from rwkv_web.cli.api.access import Access
from rwkv_web.routes import MAX_BODY_BYTES
from tests.support.api import running_api

# The openai package has deprecated its completions, which we still answer.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SHORT = {"prompt": "a", "max_tokens": 1}


def refusal(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["code"]


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/v1/images", "{}", (404, "unknown_url")),
        ("GET", "/v1/completions", "", (405, "method_not_allowed")),
        ("DELETE", "/v1/models", "", (405, "method_not_allowed")),
        ("POST", "/v1/completions", "", (400, "option")),
        ("POST", "/v1/completions", "[1]", (400, "option")),
        ("POST", "/v1/completions", b'{"prompt": "\xff"}', (400, "option")),
        ("POST", "/v1/completions", '{"prompt": "a", "top_p": NaN}', (400, "option")),
        ("POST", "/v1/completions", '{"prompt": "a", "model": []}', (400, "option")),
        ("POST", "/v1/completions", '{"prompt": "a", "state": "file.pth"}', (400, "option")),
        pytest.param("POST", "/v1/completions", "[" * 99_999, (400, "option"), id="deep"),
        ("POST", "/v1/chat/completions", "{}", (400, "option")),
        ("POST", "/detokenize", '{"tokens": 5}', (400, "option")),
    ],
)
async def test_a_bad_request_has_openais_shape(api, method, path, body, expected):
    assert refusal(await api.http.request(method, path, content=body)) == expected


async def test_a_body_as_an_editor_saves_it_is_read(api):
    body = json.dumps(SHORT, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert (await api.http.post("/v1/completions/", content=body)).status_code == 200


async def test_a_body_past_the_limit_is_refused(api):
    padded = json.dumps(SHORT).encode().ljust(MAX_BODY_BYTES)
    assert (await api.http.post("/v1/completions", content=padded)).status_code == 200

    async def of_unstated_length():
        yield padded
        yield b" "

    response = await api.http.post("/v1/completions", content=of_unstated_length())
    assert refusal(response) == (413, "request_too_large")


@pytest.mark.parametrize(("length", "status"), [(MAX_BODY_BYTES + 1, b"413"), (9, b"408")])
async def test_a_body_that_is_only_announced_holds_no_place(api, monkeypatch, length, status):
    monkeypatch.setattr(application, "BODY_SECONDS", 0.05)
    reader, writer = await asyncio.open_connection("127.0.0.1", api.port)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    writer.write(head.encode())
    assert (await reader.readline()).split()[1] == status
    assert api.application.active_requests == 0
    writer.close()


async def test_a_foreign_host_or_origin_is_refused_unless_allowed(engine):
    access = Access(hosts=frozenset(["box.test"]), origins=frozenset(["https://app.test"]))
    async with running_api(engine, access=access, files={"index.html": b"page"}) as api:

        async def ask(path="/v1/models", method="GET", **headers):
            return await api.http.request(method, path, headers=headers)

        for host in ("localhost:1", "[::1]:2", "BOX.test:3", "box.test"):
            assert (await ask(Host=host)).status_code == 200
        for host in ("other.test", "localhost.other.test", "127.0.0.1.test", "[", ""):
            for path in ("/v1/models", "/"):
                assert refusal(await ask(path, Host=host)) == (403, "host_not_allowed")

        assert (await ask(Origin=f"http://127.0.0.1:{api.port}")).status_code == 200
        for origin in ("null", "http://127.0.0.1:1", "http://app.test", "https://app.test.test"):
            response = await api.http.post(
                "/v1/completions", json=SHORT, headers={"Origin": origin}
            )
            assert refusal(response) == (403, "origin_not_allowed")
            assert "access-control-allow-origin" not in response.headers

        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
        for response in [
            await ask("/v1/completions", "OPTIONS", Origin="https://app.test", **asking),
            await ask(Origin="https://app.test"),
        ]:
            assert response.status_code == 200
            assert response.headers["access-control-allow-origin"] == "https://app.test"


async def test_a_key_guards_every_route_and_file(engine):
    async with running_api(engine, access=Access("right"), files={"index.html": b"page"}) as api:
        for path in ("/v1/models", "/tokenizer_info", "/"):
            for given in (b"", b"Bearer wrong", b"right", b"Bearer righ", b"Bearer r\xefght"):
                response = await api.http.get(path, headers={"Authorization": given})
                assert refusal(response) == (401, "invalid_api_key")
        client = api.client.with_options(api_key="right")
        assert len((await client.completions.create(model="", **SHORT)).choices) == 1
