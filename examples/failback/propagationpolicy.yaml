# If member1 or member2 fails, the other takes its replicas. It gets them back once it has been ready for 3 seconds.
# Outside a demo, choose minutes.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: web
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: web
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
    replicaScheduling:
      replicaSchedulingType: Divided
  failover:
    cluster:
      failbackSeconds: 3
