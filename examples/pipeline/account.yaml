# The pipeline's account. An administrator applies this once on each member.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pipeline
  namespace: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pipeline
  namespace: shop
rules:
  # The chart's kinds.
  - apiGroups: ["", apps, batch]
    resources: [configmaps, services, deployments, jobs]
    verbs: [get, list, watch, create, patch, delete]
  # The push's inventory.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [update]
  # What is behind a failure.
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pipeline
  namespace: shop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pipeline}
subjects:
  - {kind: ServiceAccount, name: pipeline, namespace: shop}
