# One file for a fleet: a load balancer in each of three racks, in front of an
# OpenShift cluster. Each agent finds its own node by host name or address.
# docs/configuration.md has every key.

# Keys beside "configs" are ignored, so they can hold what the nodes share.
cluster_nodes: &nodes
  - {name: rack1, ip: 192.168.11.10-192.168.11.20}
  - {name: rack2, ip: 192.168.12.10-192.168.12.20}
  - {name: rack3, ip: 192.168.13.10-192.168.13.20}

ingress: &ingress
  vips: [192.168.100.250]
  balance: source
  healthcheck: httpchk GET /healthz/ready HTTP/1.0
  # Drop check-ssl if your routers answer port 1936 in plain HTTP.
  backend_opts: check check-ssl verify none port 1936 inter 1s fall 2 rise 2
  backend_hosts: *nodes

shared: &shared
  bgp_asn: 64998
  services:
    - name: api
      vips: [192.168.100.240]
      required: true # without the API, mcs alone must not keep this VIP
      frontend_port: 6443
      backend_port: 6443
      haproxy_monitor_port: 8081
      healthcheck: httpchk GET /readyz HTTP/1.0
      backend_opts: check check-ssl verify none inter 1s fall 2 rise 2
      backend_hosts: *nodes
    - name: mcs
      vips: [192.168.100.240]
      frontend_port: 22623
      backend_port: 22623
      # This port hands out node credentials, so only the racks may reach it.
      allow_from: [192.168.11.0/24, 192.168.12.0/24, 192.168.13.0/24]
      healthcheck: httpchk GET /healthz HTTP/1.0
      backend_opts: check check-ssl verify none inter 2s fall 2 rise 2
      backend_hosts: *nodes
    - {<<: *ingress, name: ingress_http, frontend_port: 80, backend_port: 80}
    - {<<: *ingress, name: ingress_https, frontend_port: 443, backend_port: 443}

configs:
  lb1:
    <<: *shared
    address: 192.168.11.2
    bgp_neighbors: [{ip: 192.168.11.1, remote_as: 64999, password: change-me}]
  lb2:
    <<: *shared
    address: 192.168.12.2
    bgp_neighbors: [{ip: 192.168.12.1, remote_as: 64999, password: change-me}]
  lb3:
    <<: *shared
    address: 192.168.13.2
    bgp_neighbors: [{ip: 192.168.13.1, remote_as: 64999, password: change-me}]
