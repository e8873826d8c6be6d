{{- include "legate.check" . -}}
apiVersion: apps/v1
kind: {{ include "legate.kind" . }}
metadata:
  {{- include "legate.metadata" (list . (include "legate.name" .)) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  # If the control plane accepts a link and then drops it, the rollout must not continue.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "legate.selector" . | nindent 6 }}
  {{- if .Values.persistence.enabled }}
  serviceName: {{ include "legate.name" . | toJson }}
  # A replica that has no link yet must not delay the start of the next replica.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: {{ toJson .Values.persistence.size }}
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ toJson . }}
        {{- end }}
  {{- else }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 300
  {{- end }}
  template:
    {{- include "legate.pod" . | nindent 4 }}
