{{- if eq .Values.greeting "a-secret-that-fails" }}{{ fail (print "no such greeting: " .Values.greeting) }}{{ end }}
apiVersion: shop.example.com/v1
kind: Shelf
metadata:
  name: front
spec:
  greeting: {{ .Values.greeting | quote }}
  kubernetes: {{ .Capabilities.KubeVersion.Version }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.serviceAccount.name }}
  annotations:
---
apiVersion: v1
kind: Secret
metadata:
  name: generated
stringData:
  password: {{ randAlphaNum 20 | quote }}
{{- if .Values.banner }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: banner
{{- end }}
