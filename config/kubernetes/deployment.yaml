apiVersion: apps/v1
kind: Deployment
metadata:
  name: karmadad
  namespace: karmada-system
spec:
  replicas: 2  # a leader and a warm standby
  selector:
    matchLabels: {app.kubernetes.io/name: karmadad}
  template:
    metadata:
      labels: {app.kubernetes.io/name: karmadad}
    spec:
      serviceAccountName: karmadad
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: karmadad}
      containers:
        - name: karmadad
          image: karmadad
          args: [run, --config, /etc/karmadad/karmadad.yaml]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/karmadad, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: karmadad-config}
        - name: tmp  # outlives the container, so a restarted daemon can prove that its predecessor is dead
          emptyDir: {sizeLimit: 64Mi}
