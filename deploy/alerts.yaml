# Alert rules for Prometheus. docs/guides/operating.md says what to do about each.
#
# Every node reports the same counts of stored tasks, so those take max. Each node counts its own events, so those take sum.
groups:
  - name: errand
    rules:
      - alert: ErrandTasksPaused
        expr: max by (job, agent) (errand_tasks_paused) > 0
        # In a rolling deploy a task may pause until a node with fitting code has tried it.
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} tasks of {{ $labels.agent }} are paused"
          description: "Their skill has changed or is missing. See why: errand tasks list --phase paused"

      - alert: ErrandTasksNotStarting
        expr: max by (job, agent) (errand_oldest_ready_task_age_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A task of {{ $labels.agent }} has waited {{ $value | humanizeDuration }} for a slot"
          description: "See what holds the slots: errand tasks list --phase running"

      - alert: ErrandWaitingTasksPileUp
        expr: |
          max by (job, agent) (errand_tasks_waiting) > 100
          > 2 * max by (job, agent) (max_over_time(errand_tasks_waiting[7d] offset 6h))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} tasks of {{ $labels.agent }} are waiting, over twice the week's peak"
          description: "See what they wait for: errand tasks list --phase waiting"

      - alert: ErrandTasksFailing
        expr: |
          sum by (job, agent) (rate(errand_tasks_total{state="failed"}[10m]))
          / sum by (job, agent) (rate(errand_tasks_total[10m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tasks of {{ $labels.agent }} fail"
          description: "See which: errand tasks list --state failed --since 20m"

      - alert: ErrandStepNotUndone
        # A series begins with its first event, which increase() does not see.
        expr: |
          sum by (job, agent, outcome) (
            increase(errand_undos_total{outcome=~"given-up|unknown|blocked"}[1h]) > 0
            or errand_undos_total{outcome=~"given-up|unknown|blocked"} unless errand_undos_total offset 1h
          )
        labels: { severity: critical }
        annotations:
          summary: "A step of {{ $labels.agent }} was not undone ({{ $labels.outcome }})"
          description: "The server's log names the task and the step, at the level error."

      - alert: ErrandScheduleRefused
        expr: |
          sum by (job, schedule) (
            increase(errand_schedule_ticks_total{outcome="refused"}[1h]) > 0
            or errand_schedule_ticks_total{outcome="refused"} unless errand_schedule_ticks_total offset 1h
          )
        labels: { severity: warning }
        annotations:
          summary: "A tick of the schedule {{ $labels.schedule }} was refused"
          description: "See why: errand schedules show {{ $labels.schedule }}"

      - alert: ErrandDatabaseUnreadable
        # A node that cannot count the stored tasks leaves those series out, which would silence the first three rules.
        expr: errand_tasks_running unless on (job, instance) errand_tasks_waiting
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read its database"
          description: "The node's log has the cause."
