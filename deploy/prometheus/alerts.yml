# For one cluster, scraped as the job "berth".
groups:
  - name: berth
    rules:
      - alert: BerthProcessDown
        expr: up{job="berth"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: "See whether the process runs, and whether the scrape has its --monitor-token."

      - alert: BerthNoLeader
        # The second half covers a service whose every replica is gone.
        expr: |
          max by (service) (berth_service_leading) == 0
          or (
            group by (service) (last_over_time(berth_service_leading[1d]))
            unless group by (service) (berth_service_leading)
          )
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.service }} is at work."
          description: 'Run "berth doctor", and read /readyz on its replicas.'

      - alert: BerthLeaderFlapping
        expr: sum by (lease) (increase(berth_leader_terms_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The leader of {{ $labels.lease }} keeps changing."
          description: "Look for a slow store or a starved machine, or raise --lease-ttl."

      - alert: BerthBusUnreachable
        expr: berth_bus_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach NATS."
          description: "Start nats-server, or mend the network to it. Pods run on meanwhile."

      - alert: BerthBusLosingMessages
        expr: rate(berth_feed_gaps_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps missing messages."
          description: "Look for slow consumers in NATS's log."

      - alert: BerthServiceProblem
        expr: berth_service_problems > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} has a lasting problem."
          description: "Its /healthz names the problem."

      - alert: BerthReconcileFailing
        expr: sum by (work) (rate(berth_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Work on {{ $labels.work }} keeps failing."
          description: "The service's log has the error."

      - alert: BerthQueueBacklog
        expr: berth_queue_depth > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.queue }} queue is not emptying."
          description: "Look at the store's commit times, and at the leader's CPU."

      - alert: BerthStoreFull
        expr: berth_store_full == 1
        labels: { severity: critical }
        annotations:
          summary: "The store is full, and refuses writes."
          description: '"berth doctor" says where room is needed. Reads and running pods go on.'

      - alert: BerthStoreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(berth_store_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the store's commits take more than a second."
          description: "Give the store a faster or less busy disk before leases start to lapse."

      - alert: BerthCallsFailing
        expr: |
          sum by (instance) (rate(berth_grpc_calls_total{code=~"Internal|Unavailable|DataLoss|Unknown"}[5m]))
          / sum by (instance) (rate(berth_grpc_calls_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the calls to {{ $labels.instance }} fail."
          description: 'Run "berth doctor", and read its log.'

      - alert: BerthAuditEntriesDropped
        expr: increase(berth_audit_entries_total{fate="dropped"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Audit entries could not be stored."
          description: "They are in api's own log instead. Mend the store."

      - alert: BerthNodesUnknown
        expr: berth_nodes{state="unknown"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Some nodes have gone silent."
          description: '"berth get nodes" names them.'

      - alert: BerthPodsWaiting
        expr: berth_pod_longest_wait_seconds > 900
        labels: { severity: warning }
        annotations:
          summary: "A pod has waited over 15 minutes for a node."
          description: '"berth doctor" names it, and "berth why" gives the reason.'

      - alert: BerthBindsRefused
        expr: sum(rate(berth_binds_total{outcome="refused"}[5m])) / sum(rate(berth_binds_total[5m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the scheduler's decisions are refused."
          description: "Its view of the cluster is stale. See whether it keeps up with NATS."

      - alert: BerthDiskFault
        expr: berth_disk_faults > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A disk is missing or faulty."
          description: '"berth doctor" names the disk and its node.'

      - alert: BerthVolumeFailed
        expr: berth_object_health{kind="PersistentVolume",state="failed"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A volume's data is missing, failed or lost."
          description: '"berth doctor" names it, and says what to do.'

      - alert: BerthDiskPoolNearlyAllocated
        expr: berth_disk_pool_allocated_bytes{type=~"LVM|Directory"} / berth_disk_pool_bytes > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.node }} is over 90% allocated."
          description: "Add disks, or move volumes to another node."

      - alert: BerthVolumeMoveFailed
        expr: max(berth_volume_moves{phase="Failed"}) > max(berth_volume_moves{phase="Failed"} offset 30m)
        labels: { severity: warning }
        annotations:
          summary: "A volume move has failed."
          description: 'The data is still on its source. "berth get volumemoves -A" gives the reason.'

      - alert: BerthReplicasBehind
        expr: sum(berth_replicas{state=~"Late|Failed|Unknown"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A replica is late, has failed, or is on a silent node."
          description: '"berth doctor" names it, with its age and the cause.'

      - alert: BerthCopiesMissing
        expr: sum(berth_volume_copies{count="whole"}) < sum(berth_volume_copies{count="wanted"})
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A volume has had fewer whole copies than it should for 30 minutes."
          description: '"berth volume list -A" shows which.'

      - alert: BerthReplicaRepaired
        expr: berth_replica_repaired_bytes > 0
        labels: { severity: warning }
        annotations:
          summary: "A scrub found that a replica differed from its volume, and repaired it."
          description: "Check the disks of both nodes."

      - alert: BerthBackupFailed
        expr: berth_backup_problems{work="backup"} > 0
        labels: { severity: warning }
        annotations:
          summary: "A backup has failed or is overdue."
          description: '"berth doctor" names it, and gives the cause.'

      - alert: BerthRestoreTestFailed
        expr: berth_backup_problems{work="restore-test"} > 0
        labels: { severity: warning }
        annotations:
          summary: "A restore test has failed or is overdue."
          description: 'The backups may be of no use. "berth doctor" gives the cause.'

      - alert: BerthRouterErrors
        expr: |
          sum by (instance) (rate(berth_router_requests_total{code="5xx"}[5m]))
          / sum by (instance) (rate(berth_router_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the requests through {{ $labels.instance }} end in a server error."
          description: "Look for a Service without ready pods, or an app that fails."

      - alert: BerthCertificateExpiring
        expr: min by (use) (berth_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "A certificate ({{ $labels.use }}) expires within a week."
          description: '"berth doctor" names it.'
