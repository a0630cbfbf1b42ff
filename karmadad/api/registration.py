"""What `karmadad register` and the gateway say to each other."""

from typing import Annotated

from msgspec import Meta, Struct

CA_PATH = "/karmadad/ca"
REGISTER_PATH = "/karmadad/register"
MAX_REQUEST = 4096  # bytes


class RegistrationRequest(Struct, frozen=True, kw_only=True, rename="camel"):
    """Asks for an agent's credentials."""

    token: str
    claim: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    member_id: Annotated[str, Meta(pattern=r"^[-0-9a-f]{36}\Z")]  # the UID of its kube-system namespace
    cluster: str = ""  # by default the one that the token is for
    valid_for: int  # seconds


class RegistrationReply(Struct, frozen=True, kw_only=True, rename="camel"):
    """An agent's credentials."""

    cluster: str
    fleet: str
    token: str
    expires: str
    host_url: str = ""  # if empty, the agent reaches the host through the gateway
    host_ca: str = ""
