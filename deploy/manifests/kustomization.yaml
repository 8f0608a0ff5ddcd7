# Generated from deploy/chart by `make generate`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - 00-namespace.yaml
  - 10-rbac.yaml
  - 15-policies.yaml
  - 20-agent.yaml
  - 30-coordinator.yaml
