#!/bin/sh -e
# Stands in for OpenShift's, with the real etcdctl. A test makes /run/progressing to play an operator at work.
[ ! -e /run/progressing ] || { echo "the etcd operator is progressing"; exit 1; }
time=$(date +%F_%H%M%S)
tar -czf "$1/static_kuberesources_$time.tar.gz" -C /etc/kubernetes manifests
timeout 60 crictl exec etcdctl etcdctl snapshot save "$1/snapshot_$time.db"
