# No policy selects the first three. They go wherever the Deployment that uses them goes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: blog-pages
data:
  index.html: <h1>Hello</h1>
---
apiVersion: v1
kind: Secret
metadata:
  name: blog-database
stringData:
  DATABASE_PASSWORD: change-me
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: blog
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blog
spec:
  replicas: 1
  selector:
    matchLabels:
      app: blog
  template:
    metadata:
      labels:
        app: blog
    spec:
      serviceAccountName: blog
      containers:
        - name: web
          image: nginx:1.27
          envFrom:
            - secretRef: {name: blog-database}
          volumeMounts:
            - {name: pages, mountPath: /usr/share/nginx/html}
      volumes:
        - name: pages
          configMap: {name: blog-pages}
