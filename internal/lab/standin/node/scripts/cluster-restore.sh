#!/bin/sh -e
# Stands in for OpenShift's, with the real etcdctl. It fails where the real one would split the cluster.
. /run/stand-in.env
for member in $members; do
  [ $member = $address ] || ! timeout 5 nc $member 2380 < /dev/null || { echo "etcd still runs on $member"; exit 1; }
done
rm -f /etc/kubernetes/manifests/etcd-pod.yaml
while pidof etcd > /dev/null; do sleep 1; done
rm -rf /var/lib/etcd/member /var/tmp/etcd
etcdctl snapshot restore "$1"/snapshot_*.db --data-dir /var/tmp/etcd --name $name --initial-cluster-token "$(date +%s)" \
  --initial-cluster $name=http://$address:2380 --initial-advertise-peer-urls http://$address:2380
mv /var/tmp/etcd/member /var/lib/etcd
tar -xzf "$1"/static_kuberesources_*.tar.gz -C /etc/kubernetes
sync
wget -q -O /dev/null $restart
