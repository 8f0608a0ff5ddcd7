apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
omitManagedFields: true
rules:
  # The bodies tell a timed renewal or a line of progress from any other write.
  - level: Request
    users: &daemons
      - system:serviceaccount:bootc-system:bootc-agent
      - system:serviceaccount:bootc-system:bootc-coordinator
    resources:
      - {group: "", resources: [nodes]}
      - {group: coordination.k8s.io, resources: [leases]}
  - {level: Metadata, users: *daemons}
  - level: None
