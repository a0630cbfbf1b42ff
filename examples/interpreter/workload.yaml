apiVersion: example.io/v1
kind: WorkerPool
metadata:
  name: thumbnails
  namespace: default
spec:
  workers: 6
  cpu: 100m
  configMap: thumbnails
  paused: false
