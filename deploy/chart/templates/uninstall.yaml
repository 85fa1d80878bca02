{{- define "bulkhead.uninstall" -}}
name: bulkhead-uninstall
labels: {{- include "bulkhead.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
  helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
{{- end -}}
# `helm uninstall` makes these, and deletes them again.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "bulkhead.uninstall" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "bulkhead.uninstall" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [bulkhead], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "bulkhead.uninstall" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-uninstall}
subjects:
  - {kind: ServiceAccount, name: bulkhead-uninstall, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "bulkhead.uninstall" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], resourceNames: [bulkhead], verbs: [delete]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [bulkhead-namespaces]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "bulkhead.uninstall" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-uninstall}
subjects:
  - {kind: ServiceAccount, name: bulkhead-uninstall, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "bulkhead.uninstall" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: bulkhead-uninstall
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: uninstall
          {{- include "bulkhead.image" . | nindent 10 }}
          args: [uninstall-all]
          securityContext:
            {{- include "bulkhead.unprivileged" . | nindent 12 }}
            runAsUser: 65533
