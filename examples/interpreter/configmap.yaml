# No policy selects this. It follows the WorkerPool as its dependency.
apiVersion: v1
kind: ConfigMap
metadata:
  name: thumbnails
  namespace: default
data:
  width: "320"
