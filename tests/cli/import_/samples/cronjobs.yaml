apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  motd: |
    This is only data.
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: invoices
  namespace: billing
  labels:
    team: comptabilite
spec:
  schedule: "30 2 * * *"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  suspend: true
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 600
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: invoicer
          containers:
            - name: main
              image: registry.example.com/invoices:4
              command: [python, -m, invoices]
              args: ["--title", "Factures d'été"]
              env:
                - name: REGION
                  value: emea
                - name: DB_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: db, key: password}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tidy
spec:
  schedule: "@hourly"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: tidy
              image: registry.example.com/tidy:1
