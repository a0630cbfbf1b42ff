# `karmadad register` needs none of this, as the daemon then makes the account and its roles.
#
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
  - apiGroups: [cluster.karmada.io]
    resources: [clusters/tunnel]
    verbs: [get]
    resourceNames:
      - MEMBER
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
  - apiGroups: [networking.karmada.io]
    resources: [endpointreports]
    verbs: [list, watch]
  - apiGroups: [networking.karmada.io]
    resources: [endpointreports/status]
    verbs: [update]
  - apiGroups: [autoscaling.karmada.io]
    resources: [metricsreports]
    verbs: [list, watch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [metricsreports/status]
    verbs: [update]
  - apiGroups: [work.karmada.io]
    resources: [works]
    verbs: [get, list, watch, create, update, patch, delete]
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
      - {apiGroups: ["work.karmada.io"], apiVersions: ["*"], resources: [works], operations: [CREATE, UPDATE, DELETE]}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: karmada-es-MEMBER}}  # it does not narrow Clusters
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:karmada-cluster:agent-MEMBER-account'
  validations:
  # BEGIN generated: validations
    - expression: >-
        request.resource.resource != 'clusters' || request.operation == 'DELETE' || object.spec.syncMode == 'Pull' &&
        !has(object.spec.secretRef) && !has(object.spec.impersonatorSecretRef)
      message: >-
        an agent's Cluster must be in Pull mode, and name no Secret
    - expression: >-
        request.resource.resource != 'works' || (object == null ||
        object.metadata.?labels[?'karmadad.io/report'].orValue('') == 'true' &&
        object.spec.?suspendDispatching.orValue(false) && object.metadata.?labels.orValue({}).all(key,
        !key.contains('resourcebinding.karmada.io/')) && object.metadata.?annotations.orValue({}).all(key,
        !key.contains('resourcebinding.karmada.io/'))) && (oldObject == null ||
        oldObject.metadata.?labels[?'karmadad.io/report'].orValue('') == 'true' &&
        oldObject.spec.?suspendDispatching.orValue(false) && oldObject.metadata.?labels.orValue({}).all(key,
        !key.contains('resourcebinding.karmada.io/')) && oldObject.metadata.?annotations.orValue({}).all(key,
        !key.contains('resourcebinding.karmada.io/')))
      message: >-
        an agent may write only reports: Works with karmadad.io/report=true and suspendDispatching, of no binding
  # END generated
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: karmadad-agent-MEMBER}
spec: {policyName: karmadad-agent-MEMBER, validationActions: [Deny]}
