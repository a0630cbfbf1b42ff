# Divides the replicas 1:2. The ConfigMap follows, because the pods mount it.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: web
spec:
  propagateDeps: true
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: web
  placement:
    replicaScheduling:
      weightPreference:
        staticWeightList:
          - targetCluster: {clusterNames: [member1]}
            weight: 1
          - targetCluster: {clusterNames: [member2]}
            weight: 2
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: everywhere
spec:
  resourceSelectors:
    - apiVersion: v1
      kind: Service
    - apiVersion: batch/v1
      kind: Job
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: greeting
spec:
  resourceSelectors:
    - apiVersion: v1
      kind: ConfigMap
      name: web
  overrideRules:
    - substitute: true
      overriders:
        plaintext:
          - path: /data/index.html
            operator: replace
            value: Hello from ${cluster.name}.
