# A kubelet restarts no container whose RuntimeClass is gone. So Helm keeps these, and the uninstall's Job deletes them once no
# node has an agent.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: bulkhead
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
handler: bulkhead
scheduling:
  nodeSelector:
    bulkhead/ready: "true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-namespaces
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: has-a-runtime-class
      expression: has(object.spec.runtimeClassName)
  validations:
    - expression: object.spec.runtimeClassName != "bulkhead-trial" || request.namespace == {{ toJson .Release.Namespace }}
      message: the RuntimeClass bulkhead-trial is only for Bulkhead's installer; use bulkhead
    {{- with .Values.namespaces }}
    - expression: object.spec.runtimeClassName != "bulkhead" || request.namespace in {{ toJson . }}
      message: this namespace may not use the RuntimeClass bulkhead; add it to `namespaces` in the chart's values
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-namespaces
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: bulkhead-namespaces
  validationActions: [Deny]
