# Optional: drains member1 as soon as it is not ready, without waiting for failover.after.
# This moves every workload there that does not tolerate the taint, whatever its own policy says.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterTaintPolicy
metadata:
  name: drain-when-down
spec:
  targetClusters: {clusterNames: [member1]}
  addOnConditions:
    - {conditionType: Ready, operator: NotIn, statusValues: ["True"]}
  removeOnConditions:
    - {conditionType: Ready, operator: In, statusValues: ["True"]}
  taints:
    - {key: example.com/down, effect: NoExecute}
