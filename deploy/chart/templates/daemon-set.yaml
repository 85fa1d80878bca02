apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/component: node
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- include "bulkhead.labels" . | nindent 8 }}
        app.kubernetes.io/component: node
      annotations:
        bulkhead/settings: {{ set (include "bulkhead.settings" . | fromJson) "revision" (include "bulkhead.revision" .) | toJson | toJson }}
        kubectl.kubernetes.io/default-container: serve
    spec:
      serviceAccountName: bulkhead
      # Only the init container gets a token.
      automountServiceAccountToken: false
      # For the init container, which enters the mounts of the node's first process and talks to systemd.
      hostPID: true
      terminationGracePeriodSeconds: 5
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      initContainers:
        - name: install
          {{- include "bulkhead.image" . | nindent 10 }}
          args: [install]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: memory, mountPath: /memory}
      containers:
        - name: serve
          {{- include "bulkhead.image" . | nindent 10 }}
          command: [/usr/bin/bulkhead-hook, serve, "--listen=[::]:{{ .Values.metrics.port }}"]
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.metrics.resources }}
          securityContext:
            {{- include "bulkhead.unprivileged" . | nindent 12 }}
            runAsUser: 65533
            runAsGroup: 65533
          volumeMounts:
            - {name: containers, mountPath: /run/bulkhead-node}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: settings
          downwardAPI:
            items:
              - path: settings.json
                fieldRef: {fieldPath: "metadata.annotations['bulkhead/settings']"}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items:
                    - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
        - name: memory
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: containers
          hostPath: {path: /run/bulkhead-node, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
