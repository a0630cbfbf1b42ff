"""What the user asks of a push apart from its input, and the members that kubeconfig contexts stand for."""

import re
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from pathlib import Path

from karmadad.actions.init import choose_contexts, member_name
from karmadad.api import names
from karmadad.config import Config, Member
from karmadad.errors import KarmadadError
from karmadad.kube.credentials import KubeconfigCredentials, KubeconfigDataCredentials
from karmadad.kube.errors import CredentialsError
from karmadad.kube.kubeconfig import usual_kubeconfigs
from karmadad.pusher.helm import ON_REQUEST
from karmadad.pusher.inventory import NAMESPACE
from karmadad.pusher.results import PushError
from karmadad.pusher.steps import RERUNS, Rerun
from karmadad.util.text import suggestion

_MAX_NAME_LENGTH = 63
_MAX_TTL = 10 * 365 * 86400


@dataclass(frozen=True, slots=True)
class Options:
    """What the user asked of a push, apart from its input. `push` describes each field."""

    namespace: str | None = None
    clusters: Collection[str] = ()
    prune: bool = False
    delete: bool = False
    forget: Collection[str] = ()
    hooks: Collection[str] = ()
    allow_namespaces: Collection[str] = ()
    rerun: Rerun = "never"
    _: KW_ONLY
    namespaced: bool = False
    allow_unreachable: int = 0
    lock_timeout: float = 0.0
    ttl: float | None = None
    context_namespace: str = "default"
    if_expired: bool = False  # delete only if the time to live is still over once the lock is free

    def __post_init__(self) -> None:
        for field in ("clusters", "forget", "hooks", "allow_namespaces"):
            _require_names(field, getattr(self, field))
        if unknown := [name for name in self.hooks if name not in ON_REQUEST]:
            raise PushError(f"there are no {key!r} hooks to ask for; {suggestion(key, ON_REQUEST)}" for key in unknown)
        if any((name == "delete") != self.delete for name in self.hooks):
            raise PushError(["delete hooks run only with --delete, and other hooks only without it"])
        if self.rerun not in RERUNS:
            raise PushError([f"rerun must be one of {', '.join(RERUNS)}"])
        for name in self.allow_namespaces:
            require_name("namespace", name)
        require_name("namespace", self.default_namespace)
        if self.namespaced and self.default_namespace == NAMESPACE:
            raise PushError([f"--namespaced is for a namespace other than {NAMESPACE}"])
        if not (isinstance(self.allow_unreachable, int) and self.allow_unreachable >= 0):
            raise PushError(["allow_unreachable is a number of members"])
        require_seconds("lock_timeout", self.lock_timeout)
        if self.ttl is not None and not (isinstance(self.ttl, int | float) and 0 < self.ttl <= _MAX_TTL):
            raise PushError(["the time to live must be a number of seconds above 0, and at most 10 years"])

    @property
    def default_namespace(self) -> str:
        """For the objects that name none."""
        return self.context_namespace if self.namespace is None else self.namespace

    def completed(self, config: Config, *, by_contexts: bool = False) -> "Options":
        """With the defaults that depend on the members: as for kubectl, their contexts say where objects go."""
        options = replace(self, clusters=self.clusters or [member.name for member in config.members if by_contexts])
        if self.namespace is not None or not (self.namespaced or by_contexts):
            return options
        found = sorted({_namespace_of(config, member) for member in config.members}) or ["default"]
        if len(found) > 1 and (self.namespaced or not self.delete):
            raise PushError([f"the contexts are in the namespaces {', '.join(found)}; choose one with -n"])
        return replace(options, context_namespace=found[0])


def _namespace_of(config: Config, member: Member) -> str:
    credentials = config.member_credentials(member)
    if not isinstance(credentials, KubeconfigCredentials | KubeconfigDataCredentials):
        return "default"
    try:
        return credentials.namespace or "default"
    except CredentialsError as error:
        raise PushError([f"{member.name}: {error}"]) from None


def config_for(config: Config | None, contexts: Collection[str], kubeconfig: str | PathLike[str] | None) -> Config:
    """The config, or one with a member for each context, named as `karmadad init` would name it."""
    _require_names("contexts", contexts)
    if not isinstance(config, Config | None):
        raise PushError([f"the config is of type {type(config).__name__}; give a Config, as from Config.load"])
    if not isinstance(kubeconfig, str | PathLike | None):
        raise PushError(["kubeconfig is the path of a file; a Member in a config takes its content as kubeconfig_data"])
    if (config is None) != bool(contexts) or (kubeconfig is not None and not contexts):
        raise PushError(["give either a config, or contexts and perhaps their kubeconfig"])
    if config is not None:
        return config
    if "" in contexts:
        raise PushError(["a context's name is empty"])
    try:
        paths = usual_kubeconfigs() if kubeconfig is None else [Path(kubeconfig)]
        _, chosen = choose_contexts(paths, sorted(contexts), None, merged=True)
    except KarmadadError as error:
        raise PushError([str(error)]) from None
    if problems := [f"context {each.name}: {each.problem}" for each in chosen if each.problem]:
        raise PushError(problems)
    members: list[Member] = []
    for context in chosen:
        name = member_name(context.name, {member.name for member in members})
        members.append(Member(name=name, kubeconfig=context.path, context=context.name))
    return Config(members=members)


def _require_names(what: str, given: object) -> None:
    if isinstance(given, str) or not (isinstance(given, Collection) and all(isinstance(each, str) for each in given)):
        raise PushError([f"{what} is a list of names"])


def require_seconds(what: str, given: object) -> None:
    if not (isinstance(given, int | float) and given >= 0):
        raise PushError([f"{what} is a number of seconds"])


def require_name(what: str, name: object) -> None:
    if not isinstance(name, str) or len(name) > _MAX_NAME_LENGTH or not re.fullmatch(names.DNS_LABEL, name):
        rule = f"at most {_MAX_NAME_LENGTH} lower-case letters, digits or '-', with a letter or digit at each end"
        raise PushError([f"the {what} {name!r} must be {rule}"])
