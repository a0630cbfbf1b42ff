apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - {name: shop, image: "nginx:1.27"}
---
# Runs on member1, and on member2 if member1 is lost or the pods there stay unhealthy for two minutes.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: shop}
  propagateDeps: true
  placement:
    clusterAffinities:
      - {affinityName: primary, clusterNames: [member1]}
      - {affinityName: standby, clusterNames: [member2]}
  failover:
    cluster: {purgeMode: Gracefully}
    application:
      decisionConditions: {tolerationSeconds: 120}
