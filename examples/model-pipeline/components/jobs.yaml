apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: jobs
spec:
  type: pubsub.sqlite
  version: v1
  metadata: []
scopes:
  - ingest
  - worker
