# A change goes to member1 first, and then to the others one at a time.
# Try `kubectl set image deployment/shop main=broken`, and `karmadad rollout status deployment/shop --watch`.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: shop
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
  rollout:
    stages:
      - name: canary
        clusters:
          clusterNames: [member1]
        soakSeconds: 2
      - name: production
        maxConcurrent: 1
    progressDeadlineSeconds: 60
    onFailure: Rollback
