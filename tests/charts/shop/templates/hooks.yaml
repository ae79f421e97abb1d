{{- range $name, $events := dict "migrate" "pre-install,pre-upgrade" "farewell" "pre-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: {{ $events }}
spec:
  ttlSecondsAfterFinished: 0
  template:
    metadata:
      annotations:
        sandbox.drover.dev/run-for: 1s
    spec:
      restartPolicy: Never
      containers: [{ name: main, image: shop }]
{{- end }}
