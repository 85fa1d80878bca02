{{- define "bulkhead.labels" -}}
app.kubernetes.io/name: bulkhead
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "bulkhead.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the installer reads, apart from the revision. */}}
{{- define "bulkhead.settings" -}}
{{- $policies := dict "host" .Values.hostPolicy "default" (.Values.agents.default | default dict) "namespaces" (.Values.agents.namespaces | default dict) }}
{{- dict "folder" .Values.folder "engine" .Values.engine "engineConfig" .Values.engineConfig "policies" $policies | toJson }}
{{- end }}

{{/* It changes whenever a node has to be tried again. */}}
{{- define "bulkhead.revision" -}}
{{- print (include "bulkhead.image" .) (include "bulkhead.settings" .) | sha256sum | trunc 12 }}
{{- end }}

{{- define "bulkhead.unprivileged" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
