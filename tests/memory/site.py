"""The web page's site on a fleet in memory, with no listener and no browser."""

import html
import re
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import anyio

from karmadad.cli.ui import plan_pasted
from karmadad.query.session import open_session
from karmadad.server.ui import visit
from karmadad.server.ui.site import open_site


class MemorySite:
    """The servers in memory have no access reviews, so `allowed` answers them all."""

    def __init__(self, fleet, config_path, monkeypatch, namespaces=()):
        self.allowed, self.site, self._memory = True, None, fleet.memory

        async def is_allowed(_client, _right):
            return self.allowed

        async def run():
            async with (
                open_session(config=config_path, warn=lambda _: None) as session,
                open_site(session, namespaces, partial(plan_pasted, session)) as self.site,
            ):
                await anyio.sleep_forever()

        monkeypatch.setattr(visit, "is_allowed", is_allowed)
        self._memory.spawn(run)
        self._memory.until(lambda: self.site and self.site.fleet.is_loaded)

    def html(self, url):
        """The whole page, once its slow queries have answered."""
        seen = self.site.visit(urlsplit(url).path, _fields(url))
        self._memory.call(self.site.screen, seen)
        self._memory.advance(0.4)
        return self.site.page(seen, self._memory.call(self.site.screen, seen))

    def text(self, url):
        return text_of(self.html(url))

    def offers(self, url):
        """The URL of each act that the screen offers, by its button's text."""
        found = re.findall(r'data-act="([^"]+)">([^<]+?)…?<', self.html(url))
        return {label: html.unescape(act) for act, label in found}

    def question(self, act):
        return self._memory.call(self.site.question, _fields(act))

    def perform(self, act):
        return self._memory.call(self.site.perform, _fields(act))

    def agreement(self, act):
        """The URL that the button of the act's dialog posts to."""
        return html.unescape(re.search(r'data-perform="([^"]+)"', self.question(act))[1])

    def what_if(self, manifests):
        return self._memory.call(self.site.what_if, manifests.encode(), "")


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def _fields(url):
    return dict(parse_qsl(urlsplit(url).query))
