apiVersion: v2
name: bulkhead
description: Hardens the pods of AI agents, and lets them run each MCP server in a sandbox of its own
type: application
version: 0.2.0
appVersion: 0.2.0
# For ValidatingAdmissionPolicy, and for a token that says which node its pod is on.
kubeVersion: ">=1.30.0-0"
