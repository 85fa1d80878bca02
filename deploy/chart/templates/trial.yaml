# A node gets one such pod while its installer waits to see a sandbox start. At other times there is none.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: bulkhead-trial
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
handler: bulkhead
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bulkhead-trial
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/component: trial
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        {{- include "bulkhead.labels" . | nindent 8 }}
        app.kubernetes.io/component: trial
        bulkhead/trial: {{ include "bulkhead.revision" . | quote }}
    spec:
      runtimeClassName: bulkhead-trial
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector:
        bulkhead/trial: {{ include "bulkhead.revision" . | quote }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: trial
          {{- include "bulkhead.image" . | nindent 10 }}
          args: [trial]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: HOME, value: /home/trial}
          securityContext:
            {{- include "bulkhead.unprivileged" . | nindent 12 }}
            runAsUser: 1000
            # This group may use the cgroups, whichever `user` the host policy names.
            runAsGroup: 0
          volumeMounts:
            - {name: home, mountPath: /home/trial}
      volumes:
        - name: home
          emptyDir: {}
