# Run with: promtool test rules alerts.test.yml
# Each alert is quiet at minute 9, and has fired by minute 45.
rule_files: [alerts.yml]
tests:
  - name: BerthProcessDown
    interval: 1m
    input_series:
      - { series: 'up{job="berth",instance="a"}', values: 1x9 0x40 }
      - { series: 'up{job="other",instance="b"}', values: 0x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthProcessDown }
      - eval_time: 45m
        alertname: BerthProcessDown
        exp_alerts:
          - exp_labels: { severity: warning, job: berth, instance: a }
            exp_annotations:
              summary: "a does not answer scrapes."
              description: "See whether the process runs, and whether the scrape has its --monitor-token."

  - name: BerthNoLeader
    interval: 1m
    input_series:
      - { series: 'berth_service_leading{service="storage",instance="a"}', values: 1x9 0x40 }
      - { series: 'berth_service_leading{service="storage",instance="b"}', values: 0x50 }
      - { series: 'berth_service_leading{service="api",instance="c"}', values: 1x9 stale }
      - { series: 'berth_service_leading{service="controller",instance="a"}', values: 1x9 stale }
      - { series: 'berth_service_leading{service="controller",instance="b"}', values: 0x9 1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthNoLeader }
      - eval_time: 45m
        alertname: BerthNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, service: storage }
            exp_annotations:
              summary: "No replica of storage is at work."
              description: 'Run "berth doctor", and read /readyz on its replicas.'
          - exp_labels: { severity: critical, service: api }
            exp_annotations:
              summary: "No replica of api is at work."
              description: 'Run "berth doctor", and read /readyz on its replicas.'

  - name: BerthLeaderFlapping
    interval: 1m
    input_series:
      - { series: 'berth_leader_terms_total{lease="storage"}', values: 1x9 2+1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthLeaderFlapping }
      - eval_time: 45m
        alertname: BerthLeaderFlapping
        exp_alerts:
          - exp_labels: { severity: warning, lease: storage }
            exp_annotations:
              summary: "The leader of storage keeps changing."
              description: "Look for a slow store or a starved machine, or raise --lease-ttl."

  - name: BerthBusUnreachable
    interval: 1m
    input_series:
      - { series: 'berth_bus_connected{instance="a"}', values: 1x9 0x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthBusUnreachable }
      - eval_time: 45m
        alertname: BerthBusUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "a cannot reach NATS."
              description: "Start nats-server, or mend the network to it. Pods run on meanwhile."

  - name: BerthBusLosingMessages
    interval: 1m
    input_series:
      - { series: 'berth_feed_gaps_total{instance="a"}', values: 0x9 30+30x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthBusLosingMessages }
      - eval_time: 45m
        alertname: BerthBusLosingMessages
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "a keeps missing messages."
              description: "Look for slow consumers in NATS's log."

  - name: BerthServiceProblem
    interval: 1m
    input_series:
      - { series: 'berth_service_problems{service="router",instance="a"}', values: 0x9 1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthServiceProblem }
      - eval_time: 45m
        alertname: BerthServiceProblem
        exp_alerts:
          - exp_labels: { severity: warning, service: router, instance: a }
            exp_annotations:
              summary: "router on a has a lasting problem."
              description: "Its /healthz names the problem."

  - name: BerthReconcileFailing
    interval: 1m
    input_series:
      - { series: 'berth_reconcile_errors_total{work="jobs"}', values: 0x9 1+1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthReconcileFailing }
      - eval_time: 45m
        alertname: BerthReconcileFailing
        exp_alerts:
          - exp_labels: { severity: warning, work: jobs }
            exp_annotations:
              summary: "Work on jobs keeps failing."
              description: "The service's log has the error."

  - name: BerthQueueBacklog
    interval: 1m
    input_series:
      - { series: 'berth_queue_depth{queue="jobs"}', values: 5000 0x8 5000x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthQueueBacklog }
      - eval_time: 45m
        alertname: BerthQueueBacklog
        exp_alerts:
          - exp_labels: { severity: warning, queue: jobs }
            exp_annotations:
              summary: "The jobs queue is not emptying."
              description: "Look at the store's commit times, and at the leader's CPU."

  - name: BerthStoreFull
    interval: 1m
    input_series:
      - { series: "berth_store_full", values: 0x9 1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthStoreFull }
      - eval_time: 45m
        alertname: BerthStoreFull
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "The store is full, and refuses writes."
              description: '"berth doctor" says where room is needed. Reads and running pods go on.'

  - name: BerthStoreSlow
    interval: 1m
    input_series:
      - { series: 'berth_store_commit_seconds_bucket{le="1"}', values: 0+60x9 570+30x40 }
      - { series: 'berth_store_commit_seconds_bucket{le="2.5"}', values: 0+60x50 }
      - { series: 'berth_store_commit_seconds_bucket{le="+Inf"}', values: 0+60x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthStoreSlow }
      - eval_time: 45m
        alertname: BerthStoreSlow
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Over 1% of the store's commits take more than a second."
              description: "Give the store a faster or less busy disk before leases start to lapse."

  - name: BerthCallsFailing
    interval: 1m
    input_series:
      - { series: 'berth_grpc_calls_total{instance="a",code="Ok"}', values: 0+60x50 }
      - { series: 'berth_grpc_calls_total{instance="a",code="NotFound"}', values: 0+60x50 }
      - { series: 'berth_grpc_calls_total{instance="a",code="Internal"}', values: 0x9 30+30x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthCallsFailing }
      - eval_time: 45m
        alertname: BerthCallsFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "Over 5% of the calls to a fail."
              description: 'Run "berth doctor", and read its log.'

  - name: BerthAuditEntriesDropped
    interval: 1m
    input_series:
      - { series: 'berth_audit_entries_total{fate="dropped"}', values: 0x9 3x40 }
      - { series: 'berth_audit_entries_total{fate="stored"}', values: 0+9x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthAuditEntriesDropped }
      - eval_time: 45m
        alertname: BerthAuditEntriesDropped
        exp_alerts:
          - exp_labels: { severity: warning, fate: dropped }
            exp_annotations:
              summary: "Audit entries could not be stored."
              description: "They are in api's own log instead. Mend the store."

  - name: BerthNodesUnknown
    interval: 1m
    input_series:
      - { series: 'berth_nodes{state="unknown"}', values: 0x9 2x40 }
      - { series: 'berth_nodes{state="ready"}', values: 3x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthNodesUnknown }
      - eval_time: 45m
        alertname: BerthNodesUnknown
        exp_alerts:
          - exp_labels: { severity: warning, state: unknown }
            exp_annotations:
              summary: "Some nodes have gone silent."
              description: '"berth get nodes" names them.'

  - name: BerthPodsWaiting
    interval: 1m
    input_series:
      - { series: "berth_pod_longest_wait_seconds", values: 0+60x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthPodsWaiting }
      - eval_time: 45m
        alertname: BerthPodsWaiting
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A pod has waited over 15 minutes for a node."
              description: '"berth doctor" names it, and "berth why" gives the reason.'

  - name: BerthBindsRefused
    interval: 1m
    input_series:
      - { series: 'berth_binds_total{outcome="accepted"}', values: 0+60x50 }
      - { series: 'berth_binds_total{outcome="refused"}', values: 0x9 60+60x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthBindsRefused }
      - eval_time: 45m
        alertname: BerthBindsRefused
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Over a quarter of the scheduler's decisions are refused."
              description: "Its view of the cluster is stale. See whether it keeps up with NATS."

  - name: BerthDiskFault
    interval: 1m
    input_series:
      - { series: "berth_disk_faults", values: 0x9 1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthDiskFault }
      - eval_time: 45m
        alertname: BerthDiskFault
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "A disk is missing or faulty."
              description: '"berth doctor" names the disk and its node.'

  - name: BerthVolumeFailed
    interval: 1m
    input_series:
      - { series: 'berth_object_health{kind="PersistentVolume",state="failed"}', values: 0x9 1x40 }
      - { series: 'berth_object_health{kind="Job",state="failed"}', values: 1x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthVolumeFailed }
      - eval_time: 45m
        alertname: BerthVolumeFailed
        exp_alerts:
          - exp_labels: { severity: critical, kind: PersistentVolume, state: failed }
            exp_annotations:
              summary: "A volume's data is missing, failed or lost."
              description: '"berth doctor" names it, and says what to do.'

  - name: BerthDiskPoolNearlyAllocated
    interval: 1m
    input_series:
      - { series: 'berth_disk_pool_bytes{node="n",type="LVM",pool="fast"}', values: 100x50 }
      - { series: 'berth_disk_pool_allocated_bytes{node="n",type="LVM",pool="fast"}', values: 50x9 95x40 }
      - { series: 'berth_disk_pool_bytes{node="n",type="Device",pool="sdb"}', values: 100x50 }
      - { series: 'berth_disk_pool_allocated_bytes{node="n",type="Device",pool="sdb"}', values: 100x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthDiskPoolNearlyAllocated }
      - eval_time: 45m
        alertname: BerthDiskPoolNearlyAllocated
        exp_alerts:
          - exp_labels: { severity: warning, node: n, type: LVM, pool: fast }
            exp_annotations:
              summary: "Pool fast on n is over 90% allocated."
              description: "Add disks, or move volumes to another node."

  - name: BerthVolumeMoveFailed
    interval: 1m
    input_series:
      - { series: 'berth_volume_moves{phase="Failed"}', values: 1x19 2x30 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthVolumeMoveFailed }
      - eval_time: 45m
        alertname: BerthVolumeMoveFailed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A volume move has failed."
              description: 'The data is still on its source. "berth get volumemoves -A" gives the reason.'

  - name: BerthReplicasBehind
    interval: 1m
    input_series:
      - { series: 'berth_replicas{state="Late"}', values: 0x9 1x40 }
      - { series: 'berth_replicas{state="Building"}', values: 1x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthReplicasBehind }
      - eval_time: 45m
        alertname: BerthReplicasBehind
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A replica is late, has failed, or is on a silent node."
              description: '"berth doctor" names it, with its age and the cause.'

  - name: BerthCopiesMissing
    interval: 1m
    input_series:
      - { series: 'berth_volume_copies{count="wanted"}', values: 4x50 }
      - { series: 'berth_volume_copies{count="whole"}', values: 4x9 3x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthCopiesMissing }
      - eval_time: 45m
        alertname: BerthCopiesMissing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A volume has had fewer whole copies than it should for 30 minutes."
              description: '"berth volume list -A" shows which.'

  - name: BerthReplicaRepaired
    interval: 1m
    input_series:
      - { series: "berth_replica_repaired_bytes", values: 0x9 4096x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthReplicaRepaired }
      - eval_time: 45m
        alertname: BerthReplicaRepaired
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A scrub found that a replica differed from its volume, and repaired it."
              description: "Check the disks of both nodes."

  - name: BerthBackupFailed
    interval: 1m
    input_series:
      - { series: 'berth_backup_problems{work="backup"}', values: 0x9 1x40 }
      - { series: 'berth_backup_problems{work="restore-test"}', values: 1x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthBackupFailed }
      - eval_time: 45m
        alertname: BerthBackupFailed
        exp_alerts:
          - exp_labels: { severity: warning, work: backup }
            exp_annotations:
              summary: "A backup has failed or is overdue."
              description: '"berth doctor" names it, and gives the cause.'

  - name: BerthRestoreTestFailed
    interval: 1m
    input_series:
      - { series: 'berth_backup_problems{work="restore-test"}', values: 0x9 1x40 }
      - { series: 'berth_backup_problems{work="backup"}', values: 1x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthRestoreTestFailed }
      - eval_time: 45m
        alertname: BerthRestoreTestFailed
        exp_alerts:
          - exp_labels: { severity: warning, work: restore-test }
            exp_annotations:
              summary: "A restore test has failed or is overdue."
              description: 'The backups may be of no use. "berth doctor" gives the cause.'

  - name: BerthRouterErrors
    interval: 1m
    input_series:
      - { series: 'berth_router_requests_total{instance="a",code="2xx"}', values: 0+60x50 }
      - { series: 'berth_router_requests_total{instance="a",code="5xx"}', values: 0x9 30+30x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthRouterErrors }
      - eval_time: 45m
        alertname: BerthRouterErrors
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "Over 5% of the requests through a end in a server error."
              description: "Look for a Service without ready pods, or an app that fails."

  - name: BerthCertificateExpiring
    interval: 1m
    input_series:
      - { series: 'berth_certificate_expiry_timestamp_seconds{use="ingress"}', values: 606000x50 }
      - { series: 'berth_certificate_expiry_timestamp_seconds{use="authority"}', values: 99999999x50 }
    alert_rule_test:
      - { eval_time: 9m, alertname: BerthCertificateExpiring }
      - eval_time: 45m
        alertname: BerthCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, use: ingress }
            exp_annotations:
              summary: "A certificate (ingress) expires within a week."
              description: '"berth doctor" names it.'
