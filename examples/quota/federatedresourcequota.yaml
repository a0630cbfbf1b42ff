# The namespace may request 4 cores in all, and member1 itself allows no more than 3.
# `overall` is enforced only under the feature gate FederatedQuotaEnforcement.
apiVersion: policy.karmada.io/v1alpha1
kind: FederatedResourceQuota
metadata:
  name: budget
spec:
  overall:
    cpu: "4"
  staticAssignments:
    - clusterName: member1
      hard:
        cpu: "3"
