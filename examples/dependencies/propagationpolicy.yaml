apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: blog
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: blog}
  propagateDeps: true
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
