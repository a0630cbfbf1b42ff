apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: api
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: api
    - apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      name: api
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
    replicaScheduling:
      replicaSchedulingType: Divided
