version: 1
common:
  resourcesPath: components
apps:
  - appID: checkout
    appDirPath: checkout
    command: [python3, app.py]
  - appID: order-processor
    appDirPath: order-processor
    appPort: 8472
    command: [python3, app.py]
    scale:
      minReplicas: 0
      maxReplicas: 10
      messageCount: 30
      cooldownPeriod: 5
