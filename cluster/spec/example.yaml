# A cluster file for lbcluster. Check it with `lbcluster validate`, and see what it makes with `lbcluster plan`.
# Paths are relative to this file.
cluster_name: ocp
base_domain: example.test
openshift_installer: ./openshift-install
pull_secret_file: ./pull-secret.json

# These lie outside every subnet, and are routed to the load balancers over BGP.
api_vip: 192.168.100.240
ingress_vip: 192.168.100.250

# Each gets a libvirt network, a load balancer, and its share of the nodes.
failure_domains:
  - {name: rack1, cidr: 192.168.11.0/24}
  - {name: rack2, cidr: 192.168.12.0/24}
  - {name: rack3, cidr: 192.168.13.0/24}

# Memory and disks are in GiB. There are 1, 3 or 5 masters; with no workers, they run everything.
master: {count: 3, cpu: 4, memory: 16, disk_size: 120}
worker: {count: 2, cpu: 2, memory: 8, disk_size: 120}
infra: {count: 0}

loadbalancer:
  image: ./CentOS-Stream-GenericCloud-9.qcow2  # a cloud image: a path or a URL

# Backups go beside the state folder unless this says otherwise. Keep them off this machine.
# backup: {to: /mnt/backups, keep: 14}
