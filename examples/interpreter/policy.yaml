apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: thumbnails
  namespace: default
spec:
  propagateDeps: true
  resourceSelectors:
    - {apiVersion: example.io/v1, kind: WorkerPool, name: thumbnails}
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference:
        staticWeightList:
          - {targetCluster: {clusterNames: [member1]}, weight: 2}
          - {targetCluster: {clusterNames: [member2]}, weight: 1}
