#!/bin/sh -e
# Stands in for OpenShift's, which came with 4.18.
! grep -q '"4\.1[0-7]\.' /etc/machine-config-daemon/currentconfig || { echo "$0: not found"; exit 127; }
rm -f /etc/kubernetes/manifests/etcd-pod.yaml
while pidof etcd > /dev/null; do sleep 1; done
