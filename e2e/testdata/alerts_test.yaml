# For `promtool test rules`: each alert is quiet while it should be, and then fires.
rule_files: [../../configs/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'routedlb_vip_advertised{job="routedlb",instance="lb1",vip="v"}', values: 1 0x9}
      - {series: 'routedlb_vip_advertised{job="routedlb",instance="lb2",vip="v"}', values: 1x3 0x6}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertname="RoutedlbVIPDown",alertstate="firing"}', exp_samples: []}
      - eval_time: 5m
        expr: 'ALERTS{alertname="RoutedlbVIPDown",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbVIPDown",alertstate="firing",severity="critical",job="routedlb",vip="v"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_vip_advertised{job="routedlb",instance="lb1",vip="v"}', values: 0x9}
      - {series: 'routedlb_vip_advertised{job="routedlb",instance="lb2",vip="v"}', values: 1x9}
      - {series: 'routedlb_drained{job="routedlb",instance="lb1"}', values: 1x3 0x6}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertname="RoutedlbVIPWithdrawn",alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: 'ALERTS{alertname="RoutedlbVIPWithdrawn",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbVIPWithdrawn",alertstate="firing",severity="warning",job="routedlb",instance="lb1",vip="v"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_vip_advertised{job="routedlb",instance="lb1",vip="v"}', values: 1 0 1 0 1 0 1}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="RoutedlbVIPFlapping",alertstate="firing"}', exp_samples: []}
      - eval_time: 5m
        expr: 'ALERTS{alertname="RoutedlbVIPFlapping",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbVIPFlapping",alertstate="firing",severity="warning",job="routedlb",instance="lb1",vip="v"}'}]
  - interval: 1m
    input_series:
      - {series: 'up{job="routedlb",instance="lb1"}', values: 1 0x9}
      - {series: 'up{job="other",instance="x"}', values: 0x9}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="RoutedlbAgentDown",alertstate="firing"}', exp_samples: []}
      - eval_time: 2m
        expr: 'ALERTS{alertname="RoutedlbAgentDown",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbAgentDown",alertstate="firing",severity="critical",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_haproxy_up{job="routedlb",instance="lb1"}', values: 1 0x9}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="RoutedlbHAProxyDown",alertstate="firing"}', exp_samples: []}
      - eval_time: 2m
        expr: 'ALERTS{alertname="RoutedlbHAProxyDown",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbHAProxyDown",alertstate="firing",severity="critical",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_haproxy_restarts_total{job="routedlb",instance="lb1"}', values: 3x3 4x3}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertname="RoutedlbHAProxyRestarting",alertstate="firing"}', exp_samples: []}
      - eval_time: 4m
        expr: 'ALERTS{alertname="RoutedlbHAProxyRestarting",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbHAProxyRestarting",alertstate="firing",severity="warning",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_service_healthy{job="routedlb",instance="lb1",service="api"}', values: 0x9}
      - {series: 'routedlb_haproxy_up{job="routedlb",instance="lb1"}', values: 0x3 1x6}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertname="RoutedlbServiceUnhealthy",alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: 'ALERTS{alertname="RoutedlbServiceUnhealthy",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbServiceUnhealthy",alertstate="firing",severity="warning",job="routedlb",instance="lb1",service="api"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_service_queued_connections{job="routedlb",instance="lb1",service="api"}', values: 5 0 2x9}
    promql_expr_test:
      - {eval_time: 6m, expr: 'ALERTS{alertname="RoutedlbConnectionsQueued",alertstate="firing"}', exp_samples: []}
      - eval_time: 7m
        expr: 'ALERTS{alertname="RoutedlbConnectionsQueued",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbConnectionsQueued",alertstate="firing",severity="warning",job="routedlb",instance="lb1",service="api"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_bgp_session_up{job="routedlb",instance="lb1",neighbor="r"}', values: 1 0x9}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="RoutedlbBGPSessionDown",alertstate="firing"}', exp_samples: []}
      - eval_time: 2m
        expr: 'ALERTS{alertname="RoutedlbBGPSessionDown",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbBGPSessionDown",alertstate="firing",severity="warning",job="routedlb",instance="lb1",neighbor="r"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_bfd_session_up{job="routedlb",instance="lb1",neighbor="r"}', values: 0x30}
      - {series: 'routedlb_bgp_session_up{job="routedlb",instance="lb1",neighbor="r"}', values: 0x11 1x18}
    promql_expr_test:
      - {eval_time: 21m, expr: 'ALERTS{alertname="RoutedlbBFDDown",alertstate="firing"}', exp_samples: []}
      - eval_time: 22m
        expr: 'ALERTS{alertname="RoutedlbBFDDown",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbBFDDown",alertstate="firing",severity="warning",job="routedlb",instance="lb1",neighbor="r"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_config_last_good{job="routedlb",instance="lb1"}', values: 0 1x9}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="RoutedlbFileRefused",alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: 'ALERTS{alertname="RoutedlbFileRefused",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbFileRefused",alertstate="firing",severity="warning",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_drained{job="routedlb",instance="lb1"}', values: 1x300}
    promql_expr_test:
      - {eval_time: 3h59m, expr: 'ALERTS{alertname="RoutedlbLeftDrained",alertstate="firing"}', exp_samples: []}
      - eval_time: 4h
        expr: 'ALERTS{alertname="RoutedlbLeftDrained",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbLeftDrained",alertstate="firing",severity="warning",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_drift_repairs_total{job="routedlb",instance="lb1",kind="rule"}', values: 0x15 1 1 2 3 4}
    promql_expr_test:
      - {eval_time: 17m, expr: 'ALERTS{alertname="RoutedlbDrift",alertstate="firing"}', exp_samples: []}
      - eval_time: 20m
        expr: 'ALERTS{alertname="RoutedlbDrift",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbDrift",alertstate="firing",severity="warning",job="routedlb",instance="lb1",kind="rule"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_haproxy_workers_stopped_total{job="routedlb",instance="lb1"}', values: 0x3 1x3}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertname="RoutedlbConnectionsCut",alertstate="firing"}', exp_samples: []}
      - eval_time: 4m
        expr: 'ALERTS{alertname="RoutedlbConnectionsCut",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbConnectionsCut",alertstate="firing",severity="warning",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_kubernetes_up{job="routedlb",instance="lb1"}', values: 1 0x9 1x30}
      - {series: 'routedlb_kubernetes_change_waiting{job="routedlb",instance="lb1"}', values: 0x11 1x30}
    promql_expr_test:
      - {eval_time: 26m, expr: 'ALERTS{alertname="RoutedlbNodesStale",alertstate="firing"}', exp_samples: []}
      - eval_time: 27m
        expr: 'ALERTS{alertname="RoutedlbNodesStale",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbNodesStale",alertstate="firing",severity="warning",job="routedlb",instance="lb1"}'}]
  - interval: 1m
    input_series:
      - {series: 'routedlb_reaction_seconds_bucket{job="routedlb",instance="lb1",le="0.1"}', values: 0+1x3 3x3}
      - {series: 'routedlb_reaction_seconds_bucket{job="routedlb",instance="lb1",le="1"}', values: 0+1x7}
      - {series: 'routedlb_reaction_seconds_bucket{job="routedlb",instance="lb1",le="+Inf"}', values: 0+1x7}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertname="RoutedlbSlowReaction",alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: 'ALERTS{alertname="RoutedlbSlowReaction",alertstate="firing"}'
        exp_samples: [{value: 1, labels: 'ALERTS{alertname="RoutedlbSlowReaction",alertstate="firing",severity="warning",job="routedlb",instance="lb1"}'}]
