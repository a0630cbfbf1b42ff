# 6 replicas in Paris office hours, and 2 otherwise.
apiVersion: autoscaling.karmada.io/v1alpha1
kind: CronFederatedHPA
metadata:
  name: api
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: api
  rules:
    - name: morning
      schedule: "30 8 * * mon-fri"
      timeZone: Europe/Paris
      targetReplicas: 6
    - name: evening
      schedule: "0 19 * * *"
      timeZone: Europe/Paris
      targetReplicas: 2
