# yaml-language-server: $schema=/usr/share/routedlb/lb.schema.json
#
# The LB file. Upgrades leave it alone. /usr/share/doc/routedlb/docs/configuration.md has every key.
# Check it with `lbctl validate /etc/routedlb/config.yaml`, and put it in force with `systemctl reload routedlb`.
#
# As it stands, it serves nothing. Remove the next line, and uncomment and edit the rest.
services: []

#bgp_asn: 64998
#bgp_neighbors:
#  - ip: 192.168.11.1           # the rack's router; `lbctl router-config` prints its side
#services:
#  - name: api
#    vips: [192.168.100.240]    # advertised while a backend is healthy
#    frontend_port: 6443
#    backend_port: 6443
#    healthcheck: httpchk GET /readyz HTTP/1.0
#    backend_opts: check check-ssl verify none inter 1s fall 2 rise 3
#    backend_hosts:
#      - {name: master, ip: 192.168.11.10-192.168.11.12}
