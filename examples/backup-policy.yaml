# Backs up PostgreSQL each night, and each Sunday proves that the newest backup starts and can be read.
#
# It expects claims labelled app=postgres, each with its cluster in the folder "pgdata". Put your bucket and keys below.
#
#   berth apply -f examples/backup-policy.yaml
#   berth get backuppolicies,backups
#
# Keep the passphrase somewhere else too. Without it, no backup can be read.
apiVersion: v1
kind: Secret
metadata: { name: backup-keys }
stringData:
  passphrase: replace this with the output of "openssl rand -base64 32"
  AWS_ACCESS_KEY_ID: replace-this
  AWS_SECRET_ACCESS_KEY: replace-this
---
apiVersion: berth/v1
kind: BackupPolicy
metadata: { name: postgres }
spec:
  selector: { matchLabels: { app: postgres } }
  schedule: 0 2 * * *
  timeZone: Europe/Paris
  target: { to: "s3:https://s3.example.com/backups", secretName: backup-keys }
  retention: { daily: 7, weekly: 4, monthly: 12 }
  # A snapshot is what a power cut would leave, and PostgreSQL recovers from that. A checkpoint only shortens the recovery.
  beforeSnapshot:
    command: [psql, --username=postgres, --command=CHECKPOINT]
  restoreTest:
    schedule: 0 5 * * 0
    check:
      image: postgres:17
      securityContext: { runAsUser: 999, runAsGroup: 999 }
      resources: { requests: { cpu: 500m, memory: 512Mi } }
      command:
        - sh
        - -ec
        - |
          rm -f /data/pgdata/postmaster.pid
          pg_ctl start --pgdata=/data/pgdata --timeout=3600 --options='-c listen_addresses= -c archive_mode=off'
          pg_amcheck --username=postgres --all --install-missing --heapallindexed
