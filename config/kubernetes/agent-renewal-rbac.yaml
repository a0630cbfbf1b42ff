# Only for an agent whose account is from agent-rbac.yaml, and whose config has `renewal`:
#
#   sed s/MEMBER/edge1/g agent-renewal-rbac.yaml | kubectl apply -f -
#
# Any token of the account can then make new ones. A stolen token no longer ends by expiring, but only with the account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-renewal-MEMBER, namespace: karmada-cluster}
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [agent-MEMBER-account], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-renewal-MEMBER, namespace: karmada-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-renewal-MEMBER}
subjects: [{kind: ServiceAccount, name: agent-MEMBER-account, namespace: karmada-cluster}]
