# Prometheus alert rules. They expect the daemon's /metrics to be scraped as the job "karmadad".
# A standby serves metrics too, so rules about the fleet listen to the leader alone.
groups:
  - name: karmadad
    rules:
      - alert: KarmadadHasNoLeader
        expr: absent(karmadad_leader{job="karmadad"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No karmadad process leads, so nothing is propagated and nothing fails over.
          description: Members keep running what they have. Run `karmadad status` and `karmadad check --config FILE`.

      - alert: KarmadadMemberNotReady
        expr: cluster_ready_state{job="karmadad"} == 0 and on (instance) karmadad_leader{job="karmadad"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Member {{ $labels.member_cluster }} is not ready.
          description: "`karmadad status` shows the reason and the last heartbeat."

      - alert: KarmadadAgentCredentialsExpiring
        expr: karmadad_agent_credentials_expiry_timestamp_seconds{job="karmadad"} - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The token of the agent for {{ $labels.member_cluster }} expires within a week.
          description: The agent has not renewed it; its log says why. Shorten the week if its tokens last under 11 days.

      - alert: KarmadadMostMembersNotReady
        expr: avg(cluster_ready_state{job="karmadad"} and on (instance) karmadad_leader{job="karmadad"} == 1) < 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: More than half of the members are not ready, so automatic failover has stopped.
          description: The fault is probably in the daemon's network or credentials. Run `karmadad check --config FILE`.

      - alert: KarmadadPausedForLong
        expr: max by (member_cluster) (karmadad_paused{job="karmadad"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Writes to {{ $labels.member_cluster }} have been paused for an hour.
          description: It gets no change and no repair until `karmadad resume`.

      - alert: KarmadadDeletionsHeld
        expr: max(karmadad_held_deletions{job="karmadad"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The deletion guard holds the removals of {{ $value }} templates.
          description: "`karmadad deletions list` shows them and when they go ahead. `confirm` or `keep` decides."

      - alert: KarmadadOrphans
        expr: karmadad_orphans{job="karmadad"} > 0 and on (instance) karmadad_leader{job="karmadad"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member_cluster }} has {{ $value }} objects that the host does not account for."
          description: "`karmadad orphans` lists them. If there are many, the host may have lost data."

      - alert: KarmadadUnschedulable
        expr: max(scheduler_pending_bindings{job="karmadad", queue="unschedulable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads fit nowhere."
          description: "`karmadad status` names them, and `karmadad why TYPE/NAME` gives the reason for each cluster."

      # A member that is not ready has its own alert, so these two leave out its copies.
      - alert: KarmadadWorkloadsUnhealthy
        expr: >-
          karmadad_unhealthy_workloads{job="karmadad"} > 0 and on (instance) karmadad_leader{job="karmadad"} == 1
          unless on (instance, member_cluster) cluster_ready_state{job="karmadad"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads in namespace '{{ $labels.namespace }}' are unhealthy on {{ $labels.member_cluster }}."
          description: "`karmadad status` names them, with each copy's reason."

      - alert: KarmadadWorkloadsOutOfSync
        expr: >-
          karmadad_out_of_sync_workloads{job="karmadad"} > 0 and on (instance) karmadad_leader{job="karmadad"} == 1
          unless on (instance, member_cluster) cluster_ready_state{job="karmadad"} == 0
          unless on (instance, member_cluster) karmadad_paused{job="karmadad"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads in namespace '{{ $labels.namespace }}' are not applied to {{ $labels.member_cluster }}."
          description: "`karmadad status` names them, and `karmadad diff TYPE/NAME` shows what differs."

      - alert: KarmadadWorkloadsUnplaced
        expr: karmadad_unplaced_workloads{job="karmadad"} > 0 and on (instance) karmadad_leader{job="karmadad"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads in namespace '{{ $labels.namespace }}' cannot be placed as their policies ask."
          description: "`karmadad status` names them, and `karmadad why TYPE/NAME` gives the reason for each cluster."

      - alert: KarmadadRolloutFailed
        expr: karmadad_failed_rollouts{job="karmadad"} > 0 and on (instance) karmadad_leader{job="karmadad"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rollouts in namespace '{{ $labels.namespace }}' have failed or were rolled back."
          description: "The members do not run what the host has. `karmadad status` names them; mend or revert the change."

      - alert: KarmadadRolloutWaiting
        expr: karmadad_waiting_rollouts{job="karmadad"} > 0 and on (instance) karmadad_leader{job="karmadad"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} rollouts in namespace '{{ $labels.namespace }}' have been {{ $labels.reason }} for an hour."
          description: "`karmadad rollout status` says what each waits for."

      - alert: KarmadadAppliesFailing
        expr: sum(rate(work_sync_workload_duration_seconds_count{job="karmadad", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some object has failed to apply to a member for 15 minutes.
          description: "`karmadad status` shows which, with the member's answer."

      - alert: KarmadadRequestsRefused
        expr: sum by (cluster, code) (rate(karmadad_api_requests_total{job="karmadad", code=~"401|403|429|5.."}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} keeps answering {{ $labels.code }}."
          description: For 401 and 403, `karmadad check --config FILE` names what is missing.

      - alert: KarmadadPropagationSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(karmadad_propagation_latency_seconds_bucket{job="karmadad"}[10m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One change in a hundred takes more than 30 seconds to reach a member.
          description: The dashboard's queue panels show where changes wait.

      - alert: KarmadadQueueStuck
        expr: workqueue_longest_running_processor_seconds{job="karmadad"} > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.name }} has worked on one key for more than five minutes.
          description: Look for a plugin or an API server that does not answer.

      - alert: KarmadadWriteBehindBacklog
        expr: min_over_time(karmadad_write_behind_backlog{job="karmadad"}[15m]) > 1000
        labels: {severity: warning}
        annotations:
          summary: The host has been owed more than 1000 writes for 15 minutes.
          description: Statuses and Works on the host are out of date. The host's API server is slow or refuses them.

      - alert: KarmadadEventLoopLag
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(karmadad_event_loop_lag_seconds_bucket{job="karmadad"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The event loop of {{ $labels.instance }} runs more than a second late.
          description: The process is short of CPU, or a Python plugin blocks. Agents can take over some members.

  # Only a daemon with `notifications` serves this metric.
  - name: karmadad-notifications
    rules:
      - alert: KarmadadNotificationsFailing
        expr: >-
          sum by (receiver) (increase(karmadad_notifications_total{job="karmadad", result!="success"}[20m])) > 0
          unless sum by (receiver) (increase(karmadad_notifications_total{job="karmadad", result="success"}[20m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages do not reach {{ $labels.receiver }}."
          description: "The daemon's log says why."

  - name: karmadad-services
    rules:
      - alert: KarmadadEndpointsStale
        expr: karmadad_shared_services{job="karmadad", state=~"Behind|Unheard"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member_cluster }} is {{ $labels.state }} in {{ $value }} shared Services, so endpoints may be stale."
          description: "`karmadad status` lists them, with the reason."

  - name: karmadad-autoscaling
    rules:
      - alert: KarmadadAutoscalerMetricsMissing
        expr: karmadad_autoscalers_missing_metrics{job="karmadad"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} FederatedHPAs cannot scale down, as they lack the metrics of {{ $labels.member_cluster }}."
          description: "`karmadad status` lists them, with what the member answered."

  # Only a daemon with an embedded host serves these metrics.
  - name: karmadad-embedded-host
    rules:
      - alert: KarmadadBackupTooOld
        expr: karmadad_backup_age_seconds{job="karmadad"} > 2 * karmadad_backup_interval_seconds{job="karmadad"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The embedded host has missed two backups in a row, or has none.
          description: The daemon's log says why, after "a scheduled backup failed". The earlier backups are kept.

      - alert: KarmadadEtcdNearQuota
        expr: karmadad_etcd_size_bytes{job="karmadad"} / karmadad_etcd_quota_bytes{job="karmadad"} > 0.75
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The embedded etcd is at {{ $value | humanizePercentage }} of its quota, where it refuses writes.
          description: Delete what is not needed from the host, and look for a client that keeps rewriting objects.

      - alert: KarmadadEtcdDiskLow
        expr: karmadad_etcd_disk_free_bytes{job="karmadad"} < 2 * karmadad_etcd_size_bytes{job="karmadad"} + 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The embedded host's disk has only {{ $value | humanize1024 }}B free.
          description: Backups and defragmentation stop before it is full, and etcd when it is. Make room there.
