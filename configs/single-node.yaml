# The smallest useful file: one node, one router, and the API on two VIPs.
# docs/configuration.md has every key.
bgp_asn: 64998
bgp_neighbors:
  - ip: 192.168.11.1
services:
  - name: api
    vips: [192.168.100.240, "fd00:100::240"]
    frontend_port: 6443
    backend_port: 6443
    healthcheck: httpchk GET /readyz HTTP/1.0
    backend_opts: check check-ssl verify none inter 1s fall 2 rise 2
    backend_hosts:
      - {name: master-0, ip: 192.168.11.10}
      - {name: master-1, ip: 192.168.11.11}
      - {name: master-2, ip: 192.168.11.12}
