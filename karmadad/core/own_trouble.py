"""The faults on karmadad's side that keep it from hearing a member (rule 15).

Each is a reason of a Cluster's Ready condition. It says nothing about the member, whose pods most likely run on, so
the member is not tainted and loses no workload.
"""

from karmadad.api import conditions
from karmadad.api.cluster import Cluster

CREDENTIALS_FAILED = "StatusCollectionFailed"  # Karmada's name for credentials that are missing, unreadable or refused
CREDENTIALS_TIMED_OUT = "CredentialsTimedOut"
CERTIFICATE_NOT_TRUSTED = "CertificateNotTrusted"
THROTTLED = "Throttled"
PROXY_FAILED = "ProxyFailed"
RESOLVER_FAILED = "ResolverFailed"
OUT_OF_RESOURCES = "OutOfResources"
EVENT_LOOP_STALLED = "EventLoopStalled"
AGENT_CANNOT_REPORT = "AgentCannotReport"
GATEWAY_FAILED = "GatewayFailed"

REASONS = frozenset(
    {
        CREDENTIALS_FAILED,
        CREDENTIALS_TIMED_OUT,
        CERTIFICATE_NOT_TRUSTED,
        THROTTLED,
        PROXY_FAILED,
        RESOLVER_FAILED,
        OUT_OF_RESOURCES,
        EVENT_LOOP_STALLED,
        AGENT_CANNOT_REPORT,
        GATEWAY_FAILED,
    }
)

# A new connection cures this one, so the member stays ready. It is a reason of the Watching condition.
IDLE_CONNECTION_CUT = "IdleConnectionCut"


def affects(cluster: Cluster) -> bool:
    """Whether the cluster is not ready because of a fault on karmadad's side."""
    ready = conditions.find(cluster.status.conditions, conditions.READY)
    return ready is not None and ready.reason in REASONS
