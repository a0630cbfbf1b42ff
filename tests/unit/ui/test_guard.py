"""Who gets past the guard of the web page, on a listener of the test's own."""

import pytest
from aiohttp import ClientSession, DummyCookieJar, web

from karmadad.runtime.settings import Address, ListenError
from karmadad.server.ui.guard import KEY_HEADER, BrowserGuard, loopback_address
from karmadad.server.ui.listener import listening

pytestmark = pytest.mark.anyio


@pytest.fixture
def guard():
    return BrowserGuard()


@pytest.fixture
async def send(guard):
    async def inside(_request):
        return web.Response(text="inside")

    application = web.Application(middlewares=[guard.check])
    application.router.add_route("*", "/{path:.*}", inside)
    async with (
        listening(application, Address("127.0.0.1", 0)) as address,
        ClientSession(cookie_jar=DummyCookieJar()) as client,
    ):

        async def send(method, path, headers=None):
            url = f"http://{address}{path}"
            async with client.request(method, url, headers=headers, allow_redirects=False) as response:
                return response

        send.origin = f"http://{address}"
        yield send


async def signed_in(send, guard):
    """The headers of the page's own requests."""
    response = await send("GET", f"/?token={guard.token}")
    cookie, key = response.headers["Set-Cookie"].partition(";")[0], response.headers["Location"].partition("#key=")[2]
    return {"Cookie": cookie, KEY_HEADER: key, "Origin": send.origin}


async def test_the_token_is_exchanged_for_a_cookie_and_leaves_the_url(send, guard):
    response = await send("GET", f"/members?q=eu&token={guard.token}")

    assert (response.status, response.headers["Location"].partition("#")[0]) == (303, "/members?q=eu")
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert guard.token not in str(response.headers)
    assert (await send("GET", f"//elsewhere.invalid/?token={guard.token}")).headers["Location"].startswith("/else")


async def test_rule_19_nothing_is_served_without_the_token(send, guard):
    once = guard.single_use_token()
    for path in ("/", "/static/page.js", "/?token=", "/?token=wrong", "/?token=%C3%A9"):
        assert (await send("GET", path)).status == 401
    assert [(await send("GET", f"/?token={once}")).status for _ in range(2)] == [303, 401]


async def test_rule_19_only_the_page_itself_can_read_and_act(send, guard):
    own = await signed_in(send, guard)
    cases = [
        ("POST", {}, 200),
        ("GET", {KEY_HEADER: None, "Origin": None}, 200),
        ("GET", {"Origin": None, "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),  # a shared link
        ("GET", {"Origin": None, "Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}, 403),
        ("GET", {"Origin": "http://127.0.0.1:1"}, 403),
        ("GET", {"Host": "rebound.invalid", "Origin": None}, 421),
        ("GET", {"Host": "127.0.0.1.rebound.invalid", "Origin": None}, 421),
        ("GET", {"Host": "127.0.0.1:port", "Origin": None}, 421),
        ("POST", {"Origin": None}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("POST", {KEY_HEADER: None}, 401),
        ("POST", {"Cookie": None}, 401),
    ]
    for method, changes, status in cases:
        headers = {name: value for name, value in (own | changes).items() if value}
        assert (await send(method, "/act", headers)).status == status, (method, changes)


def test_it_listens_only_on_loopback():
    assert [str(loopback_address(each)) for each in ("localhost:80", "[::1]:0")] == ["127.0.0.1:80", "[::1]:0"]
    for text in (":8080", "0.0.0.0:8080", "[::]:8080", "bastion.invalid:80"):
        with pytest.raises(ListenError, match="only for loopback"):
            loopback_address(text)
