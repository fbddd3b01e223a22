# Alerts for a fleet of load balancers that Prometheus scrapes as the job "routedlb".
groups:
  - name: routedlb
    rules:
      - alert: RoutedlbVIPDown
        expr: max by (job, vip) (routedlb_vip_advertised) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No load balancer advertises {{ $labels.vip }}
          description: Run `lbctl explain {{ $labels.vip }}` on any of them.
      - alert: RoutedlbVIPWithdrawn
        expr: |
          routedlb_vip_advertised == 0
            and on (job, vip) max by (job, vip) (routedlb_vip_advertised) == 1
            unless on (job, instance) routedlb_drained == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not advertise {{ $labels.vip }}, and others do"
          description: Run `lbctl explain {{ $labels.vip }}` there.
      - alert: RoutedlbVIPFlapping
        expr: changes(routedlb_vip_advertised[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vip }} keeps being withdrawn on {{ $labels.instance }}"
          description: Run `lbctl events` there.
      - alert: RoutedlbAgentDown
        expr: up{job="routedlb"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer
          description: Run `systemctl status routedlb` there.
      - alert: RoutedlbHAProxyDown
        expr: routedlb_haproxy_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: HAProxy is not serving on {{ $labels.instance }}
          description: Run `lbctl status` there.
      - alert: RoutedlbHAProxyRestarting
        expr: increase(routedlb_haproxy_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: HAProxy died or froze on {{ $labels.instance }}, and its connections were lost
          description: Run `lbctl events` there.
      - alert: RoutedlbServiceUnhealthy
        expr: routedlb_service_healthy == 0 and on (job, instance) routedlb_haproxy_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has too few backends on {{ $labels.instance }}"
          description: Run `lbctl status --backends` there.
      - alert: RoutedlbConnectionsQueued
        expr: routedlb_service_queued_connections > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections to {{ $labels.service }} wait on {{ $labels.instance }}
          description: Its backends are at their maxconn. Raise that, or add backends.
      - alert: RoutedlbBGPSessionDown
        expr: routedlb_bgp_session_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no BGP session with {{ $labels.neighbor }}"
          description: Run `lbctl status` there, which names the cause.
      - alert: RoutedlbBFDDown
        expr: routedlb_bfd_session_up == 0 and routedlb_bgp_session_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no BFD with {{ $labels.neighbor }}, so a failure takes the hold time to find"
          description: "Enable BFD on the router, or write `bfd: false`."
      - alert: RoutedlbFileRefused
        expr: routedlb_config_last_good == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its file, and runs the last good config"
          description: Run `lbctl status` there, which lists the errors.
      - alert: RoutedlbLeftDrained
        expr: routedlb_drained == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been drained for four hours"
          description: Run `lbctl undrain` there when the work is done.
      - alert: RoutedlbDrift
        expr: increase(routedlb_drift_repairs_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.instance }} keeps changing the agent's {{ $labels.kind }} settings
          description: Look for a network manager or a script. `lbctl events` says when.
      - alert: RoutedlbConnectionsCut
        expr: increase(routedlb_haproxy_workers_stopped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reload on {{ $labels.instance }} cut an old worker's connections
          description: Raise max_old_workers, or reload less often.
      - alert: RoutedlbNodesStale
        expr: routedlb_kubernetes_up == 0 or routedlb_kubernetes_change_waiting == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backends on {{ $labels.instance }} do not follow the cluster's Nodes
          description: Run `lbctl status` there, which names the cause.
      - alert: RoutedlbSlowReaction
        expr: histogram_quantile(0.9, rate(routedlb_reaction_seconds_bucket[1h])) > 0.1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 100 ms to withdraw a route"
          description: The machine is short of processor time or memory.
