# One template for every member. What differs between them is in overridepolicies.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  shop.yaml: |
    currency: USD
    database:
      host: db.example
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 1
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
        - name: web
          image: nginx:1.27
          env:
            - {name: SITE, value: unknown}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: shop}
    - {apiVersion: v1, kind: ConfigMap, name: shop}
  # Nothing is delivered until these exist, in whatever order the files are applied.
  dependentOverrides: [shop, shop-settings]
  placement:
    clusterAffinity:
      clusterNames: [member1, member2]
