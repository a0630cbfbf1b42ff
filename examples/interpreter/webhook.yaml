# webhook_server.py prints this with its own url and caBundle filled in.
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterWebhookConfiguration
metadata:
  name: workerpool
webhooks:
  - name: workerpool.example.io
    clientConfig:
      url: ${URL}
      caBundle: ${CA_BUNDLE}
    rules:
      - apiGroups: [example.io]
        apiVersions: [v1]
        kinds: [WorkerPool]
        operations:
          - InterpretReplica
          - ReviseReplica
          - Retain
          - InterpretStatus
          - AggregateStatus
          - InterpretHealth
          - InterpretDependency
    interpreterContextVersions: [v1alpha1]
    timeoutSeconds: 5
