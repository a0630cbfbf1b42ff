"""The web page without its listener: from a path and its parameters to HTML."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from markupsafe import Markup

from karmadad.api import names
from karmadad.api.resources import NAMESPACE
from karmadad.core.deletions import hold_of
from karmadad.errors import KarmadadError
from karmadad.query.rights import caller_name, right_to
from karmadad.query.session import Session
from karmadad.query.watched_fleet import WatchedFleet
from karmadad.runtime.logs import get_logger
from karmadad.runtime.tasks import beside
from karmadad.server.ui import application_screens, fleet_screens
from karmadad.server.ui.acts import act_of
from karmadad.server.ui.fleet_screens import Values
from karmadad.server.ui.readings import Readings
from karmadad.server.ui.rendering import load_templates
from karmadad.server.ui.visit import BadLink, Visit

# `plan --live`, for some YAML and a namespace. It is passed in, as it belongs to a layer above this one.
LivePlanner = Callable[[bytes, str], Awaitable[object]]

LOGS = "/application/logs"
SCREENS: dict[str, Callable[[Visit], Awaitable[Values]]] = {
    "/": fleet_screens.overview,
    "/rollouts": fleet_screens.rollouts,
    "/members": fleet_screens.members,
    "/member": fleet_screens.member,
    "/what-if": fleet_screens.what_if,
    "/application": application_screens.application,
    "/application/placement": application_screens.placement,
    "/application/manifests": application_screens.manifests,
    "/application/pods": application_screens.pods,
    "/application/events": application_screens.events,
    LOGS: application_screens.logs,
    "/application/rollout": application_screens.rollout,
}
_log = get_logger("ui")


class Screen(NamedTuple):
    """The part of a page that changes."""

    title: str
    html: str
    status: int = 200


class WebSite:
    """Everything that it shows or does goes through the session, and so has the rights of the session's user."""

    def __init__(self, session: Session, fleet: WatchedFleet, user: str, plan: LivePlanner) -> None:
        self.session = session
        self.fleet = fleet
        self.readings = Readings(fleet.changed)
        self._user = user
        self._plan = plan
        self._templates = load_templates()

    def visit(self, path: str, query: Mapping[str, str]) -> Visit:
        return Visit(path, query, self.session, self.fleet, self.readings)

    async def screen(self, visit: Visit) -> Screen:
        may_pause = await visit.may(right_to("patch", NAMESPACE, names.SYSTEM_NAMESPACE, names.SYSTEM_NAMESPACE))
        values: Values
        try:
            if not self.fleet.is_loaded:
                name, values = "loading", {"title": "Loading"}
            elif show := SCREENS.get(visit.path):
                name, values = show.__name__, await show(visit)
            else:
                raise BadLink("there is no page at this address")
        except BadLink as error:
            name, values = "missing", {"title": "Not found", "error": error}
        activity = self.fleet.activity
        banners = {"paused": activity.paused, "hold": hold_of(activity.system_namespace), "may_pause": may_pause}
        html = self._render(name, visit=visit, fleet=self.fleet, **banners, **values)
        return Screen(values["title"], html, 404 if name == "missing" else 200)

    def page(self, visit: Visit, screen: Screen) -> str:
        """The whole document around a screen."""
        body, server = Markup(screen.html), self.session.host.server
        return self._render("page", visit=visit, title=screen.title, body=body, user=self._user, server=server)

    async def question(self, fields: Mapping[str, str]) -> str:
        """The dialog that asks before an act, or that says why the act cannot be done."""
        try:
            return self._render("question", question=await act_of(fields).question(self.session), fields=fields)
        except KarmadadError as error:
            return self._render("question", question=None, error=error)

    async def perform(self, fields: Mapping[str, str]) -> str:
        """Returns what has happened. Raises KarmadadError if nothing has."""
        act, asked = act_of(fields), " ".join(f"{key}={value}" for key, value in fields.items())
        try:
            outcome = await act.perform(self.session)
        except KarmadadError as error:
            _log.warning("could not act", user=self._user, asked=asked, error=str(error))
            raise
        _log.info("acted", user=self._user, asked=asked, outcome=outcome)
        return outcome

    async def what_if(self, manifests: bytes, namespace: str) -> str:
        try:
            return self._render("plan", plan=await self._plan(manifests, namespace or self.session.namespace))
        except KarmadadError as error:
            return self._render("plan", plan=None, error=error)

    def _render(self, template: str, /, **values: object) -> str:
        return self._templates.get_template(f"{template}.html").render(values)


@asynccontextmanager
async def open_site(session: Session, namespaces: Sequence[str], plan: LivePlanner) -> AsyncIterator[WebSite]:
    """It shows these namespaces, or all that the user may see. The caches load in the background."""
    fleet = WatchedFleet(session)
    await fleet.prepare(namespaces)
    site = WebSite(session, fleet, await caller_name(session.host), plan)

    async def announce() -> None:
        await fleet.wait_until_loaded()
        _log.info("loaded the fleet")

    async with beside(fleet.run, site.readings.run, announce):
        yield site
