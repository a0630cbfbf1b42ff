apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: shop}
  overrideRules:
    # Every member learns its own name.
    - substitute: true
      overriders:
        plaintext:
          - {path: /spec/template/spec/containers/0/env/0/value, operator: replace, value: "${cluster.name}"}
    # member2 runs another build.
    - targetCluster:
        clusterNames: [member2]
      overriders:
        imageOverrider:
          - {component: Tag, operator: add, value: -alpine}
---
# Changes one setting of the YAML document inside the ConfigMap.
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: shop-settings
spec:
  resourceSelectors:
    - {apiVersion: v1, kind: ConfigMap, name: shop}
  overrideRules:
    - targetCluster:
        clusterNames: [member2]
      overriders:
        fieldOverrider:
          - fieldPath: /data/shop.yaml
            yaml:
              - {subPath: /currency, operator: replace, value: EUR}
