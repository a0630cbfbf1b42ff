# What the daemon needs, beside rbac.yaml, to register agents. Apply it only if you use `karmadad register`.
# It has neither `escalate` nor `bind`, so the daemon can give an agent no right that it lacks itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karmadad-registration}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [agents.karmadad.io]
    verbs: [create, patch]
  # BEGIN generated: rights that it only passes on
  - apiGroups: [networking.karmada.io]
    resources: [endpointreports/status]
    verbs: [update]
  - apiGroups: [autoscaling.karmada.io]
    resources: [metricsreports/status]
    verbs: [update]
  - apiGroups: [cluster.karmada.io]
    resources: [clusters/tunnel]
    verbs: [get]
  # END generated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karmadad-registration}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: karmadad-registration}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
# The agents' accounts.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-registration, namespace: karmada-cluster}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-registration, namespace: karmada-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-registration}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
# A token is marked as used. It is read and deleted by the rights that rbac.yaml gives for revisions.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-registration, namespace: karmada-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-registration, namespace: karmada-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-registration}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
