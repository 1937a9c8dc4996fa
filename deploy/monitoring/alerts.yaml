groups:
  - name: keyleash
    rules:
      - alert: KeyleashDown
        expr: up{job="keyleash"} == 0 or absent(up{job="keyleash"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway cannot be scraped.

      - alert: KeyleashNotReady
        expr: keyleash_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses calls; its /readyz says why."

      - alert: KeyleashPoliciesDiffer
        expr: count by (job) (count by (job, policy) (keyleash_info)) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The nodes enforce different policies.

      - alert: KeyleashReloadFailed
        expr: increase(keyleash_events_total{kind="reload", refused="true"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a policy file and kept the old one."

      - alert: KeyleashKill
        expr: sum by (job) (increase(keyleash_events_total{kind="kill", refused="false"}[5m])) > 0
        labels: { severity: info }
        annotations:
          summary: Tokens were killed; see `keyleash audit --kind kill`.

      - alert: KeyleashSecretEchoed
        expr: sum by (service) (increase(keyleash_masked_replies_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A reply from {{ $labels.service }} held a secret, which was masked."

      - alert: KeyleashAgentOftenDenied
        expr: sum by (agent) (increase(keyleash_refusals_total{code=~"not_granted|host_not_allowed|address_not_allowed"}[10m])) > 50
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} keeps trying what it may not do."

      - alert: KeyleashServiceFailing
        expr: sum by (service) (rate(keyleash_refusals_total{code=~"upstream_.*|credential_unavailable"}[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Allowed calls to {{ $labels.service }} are failing."

      - alert: KeyleashApprovalsWaiting
        expr: max by (job) (keyleash_approval_longest_wait_seconds) > 600
        labels: { severity: warning }
        annotations:
          summary: A request has waited over ten minutes for a person.

      - alert: KeyleashChannelFailing
        expr: max by (channel) (keyleash_channel_failing) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The channel {{ $labels.channel }} is failing; see `keyleash notify list`."
