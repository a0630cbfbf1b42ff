# What the daemon also needs on the host where the gateway is on. docs/guides/gateway.md says how to use it.
# It may ask who a token belongs to, and what they may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karmadad-gateway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
# It may read the CA of the host's client certificates.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-gateway, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
# Only for callers with client certificates: a token is passed on as it is. Whoever may impersonate anyone administers
# the host, so nothing here binds this role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karmadad-gateway-impersonator}
rules:
  - apiGroups: [""]
    resources: [groups, serviceaccounts, users]
    verbs: [impersonate]
