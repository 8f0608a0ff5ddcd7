# Generated from deploy/chart by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: "bootc-system"
  labels:
    # The agent is privileged: it runs bootc on the host.
    pod-security.kubernetes.io/enforce: privileged
