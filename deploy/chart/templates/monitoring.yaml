{{- with .Values.metrics.allowFrom }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bulkhead
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "bulkhead.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: bulkhead, app.kubernetes.io/component: node}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson . }}
      ports: [{port: metrics}]
{{- end }}
{{- if .Values.metrics.operator }}
{{- $labels := merge (include "bulkhead.labels" . | fromYaml) .Values.metrics.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bulkhead, app.kubernetes.io/component: node}
  podMetricsEndpoints:
    - port: metrics
      # The labels namespace, pod and container are the agent's, and not those of the pod that is scraped.
      honorLabels: true
      relabelings:
        - {targetLabel: job, replacement: bulkhead}
        - {targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bulkhead-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bulkhead.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  bulkhead.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
