# A server can start and fail between two scrapes, so that its counter is first seen above zero. `increase` misses that, and
# the part after each `or` does not.
groups:
  - name: bulkhead
    rules:
      - alert: BulkheadServerOutOfMemory
        expr: >-
          increase(bulkhead_server_oom_kills_total[10m]) > 0
          or (bulkhead_server_oom_kills_total > 0 unless bulkhead_server_oom_kills_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: The MCP server {{ $labels.server }} in {{ $labels.namespace }}/{{ $labels.pod }} was ended for its memory.
          description: Raise `memory` in its policy, or the container's own limit.
      - alert: BulkheadServerKeepsFailing
        expr: >-
          increase(bulkhead_server_failures_total[10m]) >= 3
          or (bulkhead_server_failures_total >= 3 unless bulkhead_server_failures_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: The MCP server {{ $labels.server }} in {{ $labels.namespace }}/{{ $labels.pod }} has failed three times.
          description: The node's log has an `exit` event with the status, or a `not_started` event, for each.
      - alert: BulkheadServerWasBlocked
        expr: >-
          increase(bulkhead_server_network_refusals_total[10m]) > 0
          or (bulkhead_server_network_refusals_total > 0 unless bulkhead_server_network_refusals_total offset 10m)
        labels: {severity: info}
        annotations:
          summary: The MCP server {{ $labels.server }} in {{ $labels.namespace }}/{{ $labels.pod }} was refused a host.
          description: Its `denied` events in the node's log name the host. Blocked telemetry counts too.
      - alert: BulkheadToolWasRefused
        expr: >-
          increase(bulkhead_server_tool_refusals_total[10m]) > 0
          or (bulkhead_server_tool_refusals_total > 0 unless bulkhead_server_tool_refusals_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: The agent in {{ $labels.namespace }}/{{ $labels.pod }} has called a tool of {{ $labels.server }} that it may not.
          description: Its `tool_refused` events in the node's log name the tool.
      - alert: BulkheadServerAsksForMore
        expr: >-
          increase(bulkhead_server_requests_total[10m]) > 0
          or (bulkhead_server_requests_total > 0 unless bulkhead_server_requests_total offset 10m)
        labels: {severity: info}
        annotations:
          summary: The MCP server {{ $labels.server }} in {{ $labels.namespace }}/{{ $labels.pod }} has an open request.
          description: In that container, `bulkhead allow --json` lists it.
      - alert: BulkheadEventsDropped
        expr: >-
          increase(bulkhead_agent_dropped_events_total[10m]) > 0
          or (bulkhead_agent_dropped_events_total > 0 unless bulkhead_agent_dropped_events_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: The container in {{ $labels.namespace }}/{{ $labels.pod }} sends malformed audit events, or a flood of them.
          description: Bulkhead does not do that by itself, so the agent may be hiding something.
      - alert: BulkheadNodeIsNotWatched
        expr: up{job="bulkhead"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Bulkhead on {{ $labels.node }} serves no metrics, and passes no audit events on.
          description: The log of its pod's `install` container says whether an install has failed.
