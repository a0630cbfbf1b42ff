# A plain Job: it runs at each push, once everything of a lower order is healthy on every member.
apiVersion: batch/v1
kind: Job
metadata:
  name: smoke-test
  annotations:
    karmadad.io/order: "1"
    karmadad.io/rerun: always
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      # The sandbox runs no containers, so these tell it what the script would do. Other clusters ignore them.
      annotations:
        sandbox.karmadad.io/log: {{ printf "the page says: %s" .Values.greeting | quote }}
        sandbox.karmadad.io/exit-code: {{ contains "Welcome" .Values.greeting | ternary "0" "1" | quote }}
    spec:
      restartPolicy: Never
      containers:
        - name: test
          image: {{ .Values.image }}
          command:
            - sh
            - -ec
            - |
              page=$(wget -qO- http://web)
              echo "the page says: $page"
              echo "$page" | grep -q Welcome
