version: 1
common:
  resourcesPath: components
apps:
  - appID: ingest
    appDirPath: ingest
    command: [python3, app.py]
  - appID: worker
    appDirPath: worker
    appPort: 8471
    command: [python3, app.py]
