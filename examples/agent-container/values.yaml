# For the Helm chart: what host.toml and ceilings.toml say under Docker.
hostPolicy: |
  wrap_claude = true
  keep_capabilities = ["DAC_OVERRIDE"]
agents:
  default:
    policy.toml: |
      [ceilings]
      memory = "2G"
      write = ["/home/developer/content"]
      unsandboxed = false
      gaps = false
