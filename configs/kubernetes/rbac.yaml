# All that lbagent needs for backend_nodes: an identity that may list and watch Nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: routedlb
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lbagent
  namespace: routedlb
automountServiceAccountToken: false
---
# A token that does not expire, since nothing on a load balancer could renew one.
# Deleting this Secret revokes it.
apiVersion: v1
kind: Secret
metadata:
  name: lbagent
  namespace: routedlb
  annotations:
    kubernetes.io/service-account.name: lbagent
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: routedlb-read-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: routedlb-read-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: routedlb-read-nodes
subjects:
  - kind: ServiceAccount
    name: lbagent
    namespace: routedlb
