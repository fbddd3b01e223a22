# Run by packaging/build, in a folder where cluster/ is the output of packaging/install.
name: lbcluster
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
maintainer: The routedlb authors
license: Apache-2.0
description: |-
  Builds an OpenShift cluster and its routed load balancers on KVM
  Makes the networks and machines through libvirt, routes the VIPs over BGP,
  and runs the installer.
depends: [nftables]
rpm:
  buildhost: localhost
# Only recommended, since libvirt may be on other hosts.
overrides:
  rpm:
    recommends: [libvirt-daemon-kvm, openssh-clients]
  deb:
    recommends: [libvirt-daemon-system, qemu-system-x86, qemu-utils, dnsmasq-base, openssh-client]
contents:
  - {src: cluster/usr/bin/*, dst: /usr/bin/}
  - {src: cluster/usr/share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: cluster/usr/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: cluster/usr/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: cluster/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: cluster/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: cluster/usr/share/lbcluster, dst: /usr/share/lbcluster, type: tree}
  - {src: cluster/usr/share/doc/lbcluster, dst: /usr/share/doc/lbcluster, type: tree}
