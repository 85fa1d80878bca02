apiVersion: v1
kind: ServiceAccount
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
---
# The nodes take turns at it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [bulkhead], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: {{ .Release.Namespace | quote }}}
---
# A role cannot say "its own node", so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bulkhead-own-node
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-installer
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:bulkhead"
  variables:
    - name: pairs
      expression: >-
        [[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
         [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]]
  validations:
    - expression: request.userInfo.extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
      message: Bulkhead's installer may change only the node that it runs on
    - expression: >-
        object.spec == oldObject.spec
        && object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
        && object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([])
        && variables.pairs.all(pair,
             pair[0].all(key, key.startsWith("bulkhead/") || key in pair[1] && pair[1][key] == pair[0][key])
             && pair[1].all(key, key.startsWith("bulkhead/") || key in pair[0]))
      message: Bulkhead's installer may change only labels and annotations that start with bulkhead/
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bulkhead-own-node
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  policyName: bulkhead-own-node
  validationActions: [Deny]
