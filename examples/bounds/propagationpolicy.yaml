# Equal shares, except that member1 runs at least one replica and at most two: 12 replicas give 2, 5 and 5.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: api
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: api
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      bounds:
        - targetCluster:
            clusterNames: [member1]
          min: 1
          max: 2
