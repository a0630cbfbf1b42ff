# What the daemon may do on the host. To propagate another kind, add it to karmadad-templates.
# The marked sections come from karmadad/api/, by `python -m karmadad.api.rbac config/kubernetes`.
apiVersion: v1
kind: Namespace
metadata: {name: karmada-system}
---
apiVersion: v1
kind: Namespace
metadata: {name: karmada-cluster}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: karmadad, namespace: karmada-system}
---
# Templates are watched, claimed with a patch and given their status. Only an import's Service is created.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karmadad-templates}
rules:
  - apiGroups: [""]
    resources: [configmaps, limitranges, persistentvolumeclaims, resourcequotas, secrets, serviceaccounts, services]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, patch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, patch]
  - apiGroups: ["", apps, autoscaling, batch, networking.k8s.io, policy]
    resources:
      - cronjobs/status
      - daemonsets/status
      - deployments/status
      - horizontalpodautoscalers/status
      - ingresses/status
      - jobs/status
      - persistentvolumeclaims/status
      - poddisruptionbudgets/status
      - replicasets/status
      - resourcequotas/status
      - services/status
      - statefulsets/status
    verbs: [patch]
  - apiGroups: [""]  # a ServiceImport's derived Service
    resources: [services]
    verbs: [create, delete]
  - apiGroups: [discovery.k8s.io]  # those that a user has written for it
    resources: [endpointslices]
    verbs: [get, list, watch, patch]
  - apiGroups: [batch]  # ttlSecondsAfterFinished
    resources: [jobs]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karmadad-templates}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: karmadad-templates}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karmadad}
rules:
  # BEGIN generated: karmadad's kinds
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings/status]
    verbs: [update, patch]
  - apiGroups: [work.karmada.io]
    resources: [clusterresourcebindings]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [work.karmada.io]
    resources: [clusterresourcebindings/status]
    verbs: [update, patch]
  - apiGroups: [cluster.karmada.io]
    resources: [clusters]
    verbs: [get, list, watch, create, patch, update]
  - apiGroups: [cluster.karmada.io]
    resources: [clusters/status]
    verbs: [update, patch]
  - apiGroups: [policy.karmada.io]
    resources: [clustertaintpolicies]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [cronfederatedhpas]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [cronfederatedhpas/status]
    verbs: [update, patch]
  - apiGroups: [networking.karmada.io]
    resources: [endpointreports]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [autoscaling.karmada.io]
    resources: [federatedhpas]
    verbs: [get, list, watch, patch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [federatedhpas/status]
    verbs: [update, patch]
  - apiGroups: [autoscaling.karmada.io]
    resources: [metricsreports]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [networking.karmada.io]
    resources: [multiclusteringresses]
    verbs: [get, list, watch]
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpretercustomizations]
    verbs: [get, list, watch]
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpreterwebhookconfigurations]
    verbs: [get, list, watch]
  - apiGroups: [policy.karmada.io]
    resources: [overridepolicies]
    verbs: [get, list, watch]
  - apiGroups: [policy.karmada.io]
    resources: [clusteroverridepolicies]
    verbs: [get, list, watch]
  - apiGroups: [policy.karmada.io]
    resources: [propagationpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [policy.karmada.io]
    resources: [clusterpropagationpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [policy.karmada.io]
    resources: [federatedresourcequotas]
    verbs: [get, list, watch, patch]
  - apiGroups: [policy.karmada.io]
    resources: [federatedresourcequotas/status]
    verbs: [update, patch]
  - apiGroups: [apps.karmada.io]
    resources: [workloadrebalancers]
    verbs: [get, list, watch, delete]
  - apiGroups: [apps.karmada.io]
    resources: [workloadrebalancers/status]
    verbs: [update, patch]
  - apiGroups: [remedy.karmada.io]
    resources: [remedies]
    verbs: [get, list, watch]
  - apiGroups: [search.karmada.io]
    resources: [resourceregistries]
    verbs: [get, list, watch]
  - apiGroups: [search.karmada.io]
    resources: [resourceregistries/status]
    verbs: [update, patch]
  - apiGroups: [networking.karmada.io]
    resources: [multiclusterservices]
    verbs: [get, list, watch, patch]
  - apiGroups: [networking.karmada.io]
    resources: [multiclusterservices/status]
    verbs: [patch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [get, list, watch, patch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports/status]
    verbs: [patch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [get, list, watch, patch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports/status]
    verbs: [patch]
  - apiGroups: [work.karmada.io]
    resources: [works]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [work.karmada.io]
    resources: [works/status]
    verbs: [update, patch]
  # END generated
  - apiGroups: [""]  # each member has one for its Works, and the others are templates
    resources: [namespaces]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
  - apiGroups: [""]  # to tell an ordinary cluster from a bare API server
    resources: [nodes]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [apiservices, customresourcedefinitions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karmadad}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: karmadad}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
# The daemon installs and upgrades its own CRDs and admission policies. RBAC cannot limit a create by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: karmadad-installer}
rules:
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io]
    resources: [customresourcedefinitions, validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [create]
  # BEGIN generated: upgrades
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [update]
    resourceNames:
      - clusteroverridepolicies.policy.karmada.io
      - clusterpropagationpolicies.policy.karmada.io
      - clusterresourcebindings.work.karmada.io
      - clusters.cluster.karmada.io
      - clustertaintpolicies.policy.karmada.io
      - cronfederatedhpas.autoscaling.karmada.io
      - endpointreports.networking.karmada.io
      - federatedhpas.autoscaling.karmada.io
      - federatedresourcequotas.policy.karmada.io
      - metricsreports.autoscaling.karmada.io
      - multiclusteringresses.networking.karmada.io
      - multiclusterservices.networking.karmada.io
      - overridepolicies.policy.karmada.io
      - propagationpolicies.policy.karmada.io
      - remedies.remedy.karmada.io
      - resourcebindings.work.karmada.io
      - resourceinterpretercustomizations.config.karmada.io
      - resourceinterpreterwebhookconfigurations.config.karmada.io
      - resourceregistries.search.karmada.io
      - serviceexports.multicluster.x-k8s.io
      - serviceimports.multicluster.x-k8s.io
      - workloadrebalancers.apps.karmada.io
      - works.work.karmada.io
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    verbs: [get, update]
    resourceNames:
      - clusterpropagationpolicy-permanent-id.karmadad.io
      - deletion-protection.karmadad.io
      - overriders.karmadad.io
      - propagationpolicy-permanent-id.karmadad.io
      - resource-models.karmadad.io
      - selector-namespace.karmadad.io
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    verbs: [get, update]
    resourceNames:
      - clusterpropagationpolicy-permanent-id.karmadad.io
      - deletion-protection.karmadad.io
      - overriders.karmadad.io
      - propagationpolicy-permanent-id.karmadad.io
      - resource-models.karmadad.io
      - selector-namespace.karmadad.io
  # END generated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karmadad-installer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: karmadad-installer}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-election, namespace: karmada-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [karmadad]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-election, namespace: karmada-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-election}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-heartbeats, namespace: karmada-cluster}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-heartbeats, namespace: karmada-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-heartbeats}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
---
# A staged rollout keeps its revisions in Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: karmadad-revisions, namespace: karmada-system}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: karmadad-revisions, namespace: karmada-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: karmadad-revisions}
subjects: [{kind: ServiceAccount, name: karmadad, namespace: karmada-system}]
