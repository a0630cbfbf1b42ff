apiVersion: v1
kind: ConfigMap
metadata:
  name: page
data:
  index.html: {{ .Values.greeting | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        checksum/page: {{ .Values.greeting | sha256sum | quote }}
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
          command: [httpd, -f, -p, "8080", -h, /www]
          readinessProbe:
            httpGet: {port: 8080}
          volumeMounts:
            - {name: page, mountPath: /www}
      volumes:
        - name: page
          configMap: {name: page}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: 8080}
