"""Accounts and roles, to which a member's own controllers add."""

from karmadad.interpret.hooks import Interpreter
from karmadad.interpret.native.retention import retain_cluster_role, retain_service_account

INTERPRETERS = (
    Interpreter("v1", "ServiceAccount", retain=retain_service_account),
    Interpreter("rbac.authorization.k8s.io/v1", "ClusterRole", retain=retain_cluster_role),
)
