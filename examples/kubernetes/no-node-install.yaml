# An agent's pod for a cluster whose nodes you cannot change. docs/kubernetes.md says what it lacks.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  # A Secret's volume at /run/secrets needs this.
  automountServiceAccountToken: false
  # These three let a sandbox start: a user namespace, a /proc with nothing over it, and no filter against namespaces.
  hostUsers: false
  securityContext:
    seccompProfile: {type: Unconfined}
    appArmorProfile: {type: Unconfined}
  initContainers:
    - name: bulkhead
      image: localhost/bulkhead-installer:0.2.0
      args: [copy, /opt/bulkhead]
      volumeMounts:
        - {name: bulkhead, mountPath: /opt/bulkhead}
  containers:
    - name: agent
      image: your-agent:1
      env:
        - {name: PATH, value: "/usr/local/bin:/usr/bin:/bin:/opt/bulkhead"}
      securityContext:
        procMount: Unmasked
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: bulkhead, mountPath: /opt/bulkhead, readOnly: true}
  volumes:
    - name: bulkhead
      emptyDir: {}
