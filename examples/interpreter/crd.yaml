# Apply this to the host and to each member.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.example.io
spec:
  group: example.io
  scope: Namespaced
  names: {kind: WorkerPool, plural: workerpools, singular: workerpool}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Workers, type: integer, jsonPath: .spec.workers}
        - {name: Ready, type: integer, jsonPath: .status.readyWorkers}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [workers, configMap, cpu, paused]
              properties:
                workers: {type: integer, minimum: 0}
                cpu: {type: string, description: What one worker requests.}
                configMap: {type: string, description: The ConfigMap that the workers read.}
                paused: {type: boolean, description: Set by a member's controller during maintenance.}
            status:
              type: object
              properties:
                readyWorkers: {type: integer}
                lastHeartbeat: {type: string, description: Of interest on the member only.}
