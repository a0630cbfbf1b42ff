apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: site
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: site
