apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  index.html: |
    Hello from karmadad.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: nginx
          image: nginx:1.27
          volumeMounts:
            - name: pages
              mountPath: /usr/share/nginx/html
      volumes:
        - name: pages
          configMap:
            name: web
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
    - port: 80
---
# With --wait, the push fails unless this completes on every member.
apiVersion: batch/v1
kind: Job
metadata:
  name: smoke-test
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: fetch
          image: busybox:1.37
          command: [sh, -c, "until wget -qO- -T 2 http://web | grep Hello; do sleep 2; done"]
