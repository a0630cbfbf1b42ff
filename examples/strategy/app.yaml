# Needs cheapest_first.py beside karmadad.yaml, and `plugins: [cheapest_first]` in it.
# Give clusters a price with: kubectl label cluster member2 example.com/cost=1
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thrifty
spec:
  replicas: 6
  selector:
    matchLabels: {app: thrifty}
  template:
    metadata:
      labels: {app: thrifty}
    spec:
      containers:
        - name: nginx
          image: nginx:1.27
          resources:
            requests: {cpu: 500m, memory: 128Mi}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: thrifty
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: thrifty}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      strategy: cheapest-first
