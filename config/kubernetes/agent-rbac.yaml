# The least that `karmadad agent` needs on the host to serve one member. Apply it there once the daemon has run:
#
#   sed s/MEMBER/edge1/g agent-rbac.yaml | kubectl apply -f -
#
# For an agent with several members, apply it for each, all with the same account:
#
#   sed 's/agent-MEMBER-account/agent-edge1-account/g; s/MEMBER/edge2/g' agent-rbac.yaml | kubectl apply -f -
#
# The marked sections come from karmadad/api/, by `python -m karmadad.api.rbac config/kubernetes`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent-MEMBER-account, namespace: karmada-cluster}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karmadad-agent-MEMBER}
rules:
  # BEGIN generated: cluster-scoped kinds
  - apiGroups: [cluster.karmada.io]
    resources: [clusters]
    verbs: [list, watch]
  - apiGroups: [cluster.karmada.io]
    resources: [clusters]
    verbs: [create, patch]
    resourceNames:
      - MEMBER
  - apiGroups: [cluster.karmada.io]
    resources: [clusters/status]
    verbs: [update]
    resourceNames:
      - MEMBER
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpretercustomizations]
    verbs: [list, watch]
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpreterwebhookconfigurations]
    verbs: [list, watch]
  # END generated
  # The host's identity, and whether the fleet is paused.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [karmada-system], verbs: [list, watch]}
  # Which custom kinds have replicas. If an interpreter webhook is named by a Service, allow `get` on that Service too.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karmadad-agent-MEMBER}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: karmadad-agent-MEMBER}
subjects: [{kind: ServiceAccount, name: agent-MEMBER-account, namespace: karmada-cluster}]
---
# The member's heartbeat, and the election among the agent's replicas.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-agent-MEMBER, namespace: karmada-cluster}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [MEMBER, karmadad-agent.MEMBER]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-agent-MEMBER, namespace: karmada-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-agent-MEMBER}
subjects: [{kind: ServiceAccount, name: agent-MEMBER-account, namespace: karmada-cluster}]
---
# The member's Works.
apiVersion: v1
kind: Namespace
metadata:
  name: karmada-es-MEMBER
  labels: {karmada.io/system: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-agent, namespace: karmada-es-MEMBER}
rules:
  # BEGIN generated: namespaced kinds
  - apiGroups: [autoscaling.karmada.io]
    resources: [metricsreports]
    verbs: [list, watch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [metricsreports/status]
    verbs: [update]
  - apiGroups: [work.karmada.io]
    resources: [works]
    verbs: [list, watch]
  - apiGroups: [work.karmada.io]
    resources: [works/status]
    verbs: [update]
  # END generated
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-agent, namespace: karmada-es-MEMBER}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-agent}
subjects: [{kind: ServiceAccount, name: agent-MEMBER-account, namespace: karmada-cluster}]
---
# RBAC cannot limit fields. With a secretRef in its Cluster, an agent could have a host Secret sent to its own endpoint.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: karmadad-agent-MEMBER}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [cluster.karmada.io], apiVersions: ["*"], resources: [clusters], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:karmada-cluster:agent-MEMBER-account'
  validations:
    - expression: >-
        object.spec.syncMode == 'Pull' && !has(object.spec.secretRef) && !has(object.spec.impersonatorSecretRef)
      message: an agent's Cluster must be in Pull mode, and name no Secret
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: karmadad-agent-MEMBER}
spec: {policyName: karmadad-agent-MEMBER, validationActions: [Deny]}
