"""`karmadad ui`: serves the web page of the fleet."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

import click

from karmadad.cli.common.connection import Target, connection_options

if TYPE_CHECKING:
    from karmadad.pusher.results import Plan
    from karmadad.query.session import Session
    from karmadad.runtime.settings import Address

# A screen of a large fleet makes many objects and few cycles, and a full collection walks every cache.
_GC_THRESHOLDS = (100_000, 20, 50)


@click.command()
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:0", show_default=True, help="A loopback address.")
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@click.option(
    "-n", "--namespace", "namespaces", metavar="NAME", multiple=True, help="Can be repeated. By default all of yours."
)
@connection_options
def ui(target: Target, listen: str, no_browser: bool, namespaces: tuple[str, ...]) -> None:
    """Serve a live web page of the fleet: what runs where and why, rollouts, members and previews.

    The first line of output is the URL to open. The page shows and does only what your own credentials allow.

    \b
    Examples:
      karmadad ui
      karmadad ui --listen 127.0.0.1:8700 --no-browser -n shop
    """
    from karmadad.runtime import logs
    from karmadad.server.ui.guard import loopback_address

    address = loopback_address(listen)
    logs.configure()
    gc.set_threshold(*_GC_THRESHOLDS)
    target.run(_serve, address, namespaces, opens_browser=not no_browser)


async def _serve(session: Session, address: Address, namespaces: tuple[str, ...], *, opens_browser: bool) -> None:
    import signal
    from functools import partial

    import anyio

    from karmadad.server.ui.guard import BrowserGuard
    from karmadad.server.ui.listener import serve_site
    from karmadad.server.ui.site import open_site

    guard = BrowserGuard()
    async with open_site(session, namespaces, partial(plan_pasted, session)) as site:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with serve_site(site, guard, address) as bound:
                click.echo(f"http://{bound}/?token={guard.token}")
                click.echo("Whoever has this URL can act as you. Ctrl-C stops the page.", err=True)
                if opens_browser:
                    _open_browser(f"http://{bound}/?token={guard.single_use_token()}")
                await anext(signals)


async def plan_pasted(session: Session, manifests: bytes, namespace: str) -> Plan:
    """`plan --live`, with the session's own credentials."""
    from karmadad.api.objects import GroupKind
    from karmadad.config import Config
    from karmadad.pusher.bundle import INTERPRETATION
    from karmadad.pusher.live import plan_live
    from karmadad.pusher.results import Plan, PushError
    from karmadad.pusher.sources import File, parse

    config, credentials = session.config or Config(), session.host.credentials
    try:
        objects = parse([File("pasted", manifests)])
        # A script or a webhook would be handed the host's templates, Secrets included, and could pass them on.
        interpreters = {kind.group_kind for kind in INTERPRETATION}
        refusal = "an interpreter runs on the host's objects, so it cannot be pasted; use `karmadad plan --live`"
        if refused := [each for each in objects if GroupKind.of(each.obj) in interpreters]:
            raise PushError([f"{each.where('kind')}: {refusal}" for each in refused])
        return await plan_live(objects, config, namespace, session.plugins, credentials=credentials)
    except PushError as error:
        return Plan(errors=error.problems)


def _open_browser(url: str) -> None:
    import os
    import sys
    import threading
    import webbrowser

    # With no display, Python would start a text browser in this terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
