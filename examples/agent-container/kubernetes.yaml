# The same agent as a pod. Install the chart with values.yaml, which is beside this file, and make the Secret:
#   kubectl create secret generic agent --from-env-file tokens.env
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      runtimeClassName: bulkhead
      # Kubernetes would mount that token inside the Secret's volume, and fail.
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: your-agent:1
          ports:
            - containerPort: 8000
          readinessProbe:
            tcpSocket: {port: 8000}
            periodSeconds: 2
          resources:
            limits: {memory: 4Gi, cpu: 2}
            requests: {memory: 512Mi, cpu: 100m}
          volumeMounts:
            # Unlike a variable, a file follows a change of the Secret.
            - {name: tokens, mountPath: /run/secrets, readOnly: true}
      volumes:
        - name: tokens
          secret: {secretName: agent}
