# Run by packaging/build, in a folder where root/ is the output of packaging/install.
name: routedlb
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: net
maintainer: The routedlb authors
license: Apache-2.0
description: |-
  Routed load balancer for OpenShift clusters that span racks
  Runs HAProxy from one YAML file, and announces its VIPs over BGP for as
  long as their backends are healthy.
rpm:
  buildhost: localhost
overrides:
  rpm:
    depends: [haproxy >= 2.4, systemd >= 252]
  deb:
    depends: [haproxy (>= 2.4)]
deb:
  predepends: [systemd (>= 252)]
scripts:
  preinstall: scripts/preinstall
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove
contents:
  # Patterns and not trees, so that the RPM does not own the system's folders.
  - {src: root/usr/bin/*, dst: /usr/bin/}
  - {src: root/usr/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: root/usr/lib/sysusers.d/*, dst: /usr/lib/sysusers.d/}
  - {src: root/usr/lib/firewalld/services/*, dst: /usr/lib/firewalld/services/}
  - {src: root/usr/lib/NetworkManager/conf.d/*, dst: /usr/lib/NetworkManager/conf.d/}
  - {src: root/usr/share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: root/usr/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: root/usr/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: root/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: root/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: root/usr/share/routedlb, dst: /usr/share/routedlb, type: tree}
  - {src: root/usr/share/doc/routedlb, dst: /usr/share/doc/routedlb, type: tree}
  - {dst: /etc/routedlb, type: dir, file_info: {mode: 0750, group: routedlb}}
  - src: root/usr/share/routedlb/config.yaml
    dst: /etc/routedlb/config.yaml
    type: config|noreplace
    file_info: {mode: 0640, group: routedlb}
    packager: rpm
  - src: root/usr/share/routedlb/lbagent.env
    dst: /etc/routedlb/lbagent.env
    type: config|noreplace
    file_info: {mode: 0640, group: routedlb}
    packager: rpm
