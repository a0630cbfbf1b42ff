"""Traces that follow one change from the host to each member.

OpenTelemetry is imported only when an endpoint is configured. Its global provider is left alone: the tracer travels
in a context variable, so each daemon in a process has its own.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

import anyio
from anyio import to_thread

from karmadad.errors import KarmadadError

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

EXPORT_TIMEOUT = 1.5  # short, since the last export is part of a shutdown that has five seconds in all

Parent: TypeAlias = "Span | None"

_tracer: ContextVar["Tracer | None"] = ContextVar("tracer", default=None)
_current: ContextVar[Parent] = ContextVar("span", default=None)
_NOTHING = nullcontext()


@asynccontextmanager
async def exporting(endpoint: str) -> AsyncIterator[None]:
    """Sends the spans of this task, and of those that it starts, to an OTLP/HTTP endpoint. An empty one sends none."""
    if not endpoint:
        yield
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise KarmadadError("tracing.endpoint is set, but karmadad was installed without its `tracing` extra") from None
    url = endpoint if endpoint.endswith("/v1/traces") else f"{endpoint.rstrip('/')}/v1/traces"
    provider = TracerProvider(resource=Resource.create({"service.name": "karmadad"}), shutdown_on_exit=False)
    provider.add_span_processor(
        BatchSpanProcessor(OTLPSpanExporter(url, timeout=EXPORT_TIMEOUT), schedule_delay_millis=1000)
    )
    token = _tracer.set(provider.get_tracer("karmadad"))
    try:
        yield
    finally:
        _tracer.reset(token)
        with anyio.move_on_after(EXPORT_TIMEOUT * 1.5, shield=True):
            await to_thread.run_sync(provider.shutdown, abandon_on_cancel=True)


def is_on() -> bool:
    return _tracer.get() is not None


def current() -> Parent:
    """The span to continue from, for work that is handed to another task."""
    return _current.get()


def trace(name: str, parent: Parent = None, **attributes: object) -> AbstractContextManager[None]:
    """A span that starts a trace, or continues the parent's."""
    tracer = _tracer.get()
    return _recorded(tracer, name, parent, attributes) if tracer else _NOTHING


def span(name: str, parent: Parent = None, **attributes: object) -> AbstractContextManager[None]:
    """A step of the parent's trace, or else the current one. Outside any trace it records nothing."""
    parent = parent or _current.get()
    return trace(name, parent, **attributes) if parent else _NOTHING


@contextmanager
def _recorded(tracer: "Tracer", name: str, parent: Parent, attributes: dict[str, object]) -> Iterator[None]:
    from opentelemetry.context import Context
    from opentelemetry.trace import StatusCode, set_span_in_context

    context = set_span_in_context(parent) if parent else Context()
    started = tracer.start_span(name, context, attributes={key: str(value) for key, value in attributes.items()})
    token = _current.set(started)
    try:
        yield
    except Exception as error:
        # Only our own messages are known to hold no secret.
        started.set_status(StatusCode.ERROR, str(error) if isinstance(error, KarmadadError) else type(error).__name__)
        raise
    finally:
        _current.reset(token)
        started.end()
