#!/bin/sh
# The container's first process.
set -eu
sudo /usr/sbin/sshd
# Before the agent can write an entry of this name.
bulkhead rebind files -- npx -y @modelcontextprotocol/server-filesystem
# With no `exec`, so that the secrets are in this child's environment alone.
bulkhead with-secrets TRINITY_MCP_API_KEY CLAUDE_CODE_OAUTH_TOKEN -- node /app/agent-server.mjs &
trap 'kill $!' TERM
wait
