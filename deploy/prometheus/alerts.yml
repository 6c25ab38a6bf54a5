groups:
  # An alert has the label `task` where the aggregator has a folder of tasks.
  - name: coinfer
    rules:
      # Gateways send queries to the fullest aggregator, so one with a quorum is enough.
      - alert: NoQuorum
        expr: |
          max by (task) (
            coinfer_aggregator_answering_members - coinfer_aggregator_quorum
          ) < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Too few clients are ready, so every query fails. See `coinfer clients`.

      # A dead replica leaves DNS, and so has no `up` series to be 0.
      - alert: ServiceDown
        expr: |
          label_replace(absent(up{job="aggregator"} == 1), "job", "aggregator", "", "")
          or label_replace(absent(up{job="gateway"} == 1), "job", "gateway", "", "")
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.job }} is running.

      # A client that has reached its owner's cap is not failing.
      - alert: ClientFailing
        expr: |
          sum by (task, client) (rate(coinfer_aggregator_client_failures_total{reason!="refused"}[5m]))
          / (
            sum by (task, client) (rate(coinfer_aggregator_client_failures_total{reason!="refused"}[5m]))
            + sum by (task, client) (rate(coinfer_aggregator_client_seconds_count[5m]))
          ) > 0.2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.client }} gives no valid answer to {{ $value | humanizePercentage }}
            of queries.

      - alert: SlowQueries
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(coinfer_gateway_request_seconds_bucket{route=~"/v1/predict|/v2/.*/infer"}[5m])
          )) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One query in twenty takes over {{ $value | humanizeDuration }}.

      # A user's bad upload or spent quota is no fault of the network; shedding load is.
      - alert: QueriesFailing
        expr: |
          (
            sum(rate(coinfer_gateway_errors_total{route=~"/v1/predict|/v2/.*/infer", status=~"429|5.."}[5m]))
            - (sum(rate(coinfer_gateway_quota_refusals_total[5m])) or vector(0))
          )
          / sum(rate(coinfer_gateway_requests_total{route=~"/v1/predict|/v2/.*/infer"}[5m]))
          > 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of queries fail."

      - alert: CertificateExpiring
        expr: min by (holder) (coinfer_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.holder }} has under 30 days left. Renew it.

      - alert: KeysUnreadable
        expr: max(coinfer_gateway_keys_stale) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A gateway cannot read its --keys, so no new revocation reaches it. See its log.

      - alert: RequestsUnrecorded
        expr: sum(increase(coinfer_gateway_unrecorded_requests_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A gateway cannot write its access log. Make room on its disk.

      - alert: CalibrationStale
        expr: max by (task) (coinfer_gateway_calibration_stale) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The calibration is stale, so no answer is sure. See GET /v1/calibration.

      - alert: UnknownRising
        # A calibration calls under 5% of real images unknown.
        expr: >-
          sum by (task) (increase(coinfer_gateway_decisions_total{decision="unknown"}[1h]))
          / (sum by (task) (increase(coinfer_gateway_decisions_total[1h])) >= 50) > 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 15% of the last hour's images were unknown. Check the cameras and what is sent.

      - alert: ClientSuspended
        expr: max by (task) (coinfer_aggregator_members{state="suspended"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A client is suspended, perhaps by its screening. See `coinfer clients`.

      - alert: ClientMissing
        expr: max by (task, client) (coinfer_gateway_missing_clients) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.client }} was there at the last calibration, and is not ready."

      - alert: ClassMissing
        expr: max by (task, class) (coinfer_gateway_missing_classes) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            No ready client holds {{ or $labels.class "some classes" }}, so such images get wrong
            labels. See `coinfer clients`.

      - alert: MembershipLeak
        expr: max by (task, client, view) (coinfer_audit_leaks) == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.view }} answers show which images {{ or $labels.client "the network" }}
            trained on. Read the audit's report.

      - alert: AuditFailed
        expr: max by (task, client) (coinfer_audit_failed) == 1
        labels: {severity: warning}
        annotations:
          summary: The newest audit of {{ or $labels.client "the network" }} failed.

      - alert: PacsSpoolStuck
        expr: max(coinfer_pacs_longest_wait_seconds) > 900
        labels: {severity: critical}
        annotations:
          summary: A study has waited over 15 minutes for its report. See the log of `coinfer pacs`.

      - alert: PacsSpoolFull
        expr: sum(increase(coinfer_pacs_errors_total{route="store", status="429"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The spool of `coinfer pacs` has no room, so images are refused.
