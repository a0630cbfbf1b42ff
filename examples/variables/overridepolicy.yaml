# One rule tells each member's pods where they are.
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: site
spec:
  resourceSelectors:
    - apiVersion: apps/v1
      kind: Deployment
      name: site
  overrideRules:
    - substitute: true
      overriders:
        plaintext:
          - path: /spec/template/spec/containers/0/env
            operator: add
            value:
              - name: SITE
                value: ${cluster.name}
