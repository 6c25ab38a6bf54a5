# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: no quorum fires only once every aggregator is short
    interval: 1m
    input_series:
      - {series: 'coinfer_aggregator_quorum{instance="a"}', values: 3x12}
      - {series: 'coinfer_aggregator_quorum{instance="b"}', values: 3x12}
      - {series: 'coinfer_aggregator_answering_members{instance="a"}', values: 0x12}
      - {series: 'coinfer_aggregator_answering_members{instance="b"}', values: 3x4 2x4 3x2}
      - {series: 'coinfer_aggregator_members{instance="b", state="ready"}', values: 9x12}
    alert_rule_test:
      - {alertname: NoQuorum, eval_time: 4m}
      - {alertname: NoQuorum, eval_time: 5m}
      - alertname: NoQuorum
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Too few clients are ready, so every query fails. See `coinfer clients`.
      - {alertname: NoQuorum, eval_time: 11m}

  - name: a service is down when its last replica fails or leaves DNS
    interval: 1m
    input_series:
      - {series: 'up{job="aggregator", instance="a"}', values: 0x10}
      - {series: 'up{job="aggregator", instance="b"}', values: 1x4 stale}
      - {series: 'up{job="gateway", instance="c"}', values: 1x4 0x5}
    alert_rule_test:
      - {alertname: ServiceDown, eval_time: 4m}
      - alertname: ServiceDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: aggregator}
            exp_annotations: {summary: No aggregator is running.}
          - exp_labels: {severity: critical, job: gateway}
            exp_annotations: {summary: No gateway is running.}

  - name: a failing client is named, and a capped, unlucky or idle one is not
    interval: 1m
    input_series:
      - {series: 'coinfer_aggregator_client_failures_total{client="bad", reason="deadline"}', values: 0+30x10}
      - {series: 'coinfer_aggregator_client_failures_total{client="bad", reason="shape"}', values: 0+20x10}
      - {series: 'coinfer_aggregator_client_seconds_count{client="bad"}', values: 0+50x10}
      - {series: 'coinfer_aggregator_client_failures_total{client="capped", reason="refused"}', values: 0+90x10}
      - {series: 'coinfer_aggregator_client_failures_total{client="capped", reason="error"}', values: 0x10}
      - {series: 'coinfer_aggregator_client_seconds_count{client="capped"}', values: 0+10x10}
      - {series: 'coinfer_aggregator_client_failures_total{client="unlucky", reason="error"}', values: 0+1x10}
      - {series: 'coinfer_aggregator_client_seconds_count{client="unlucky"}', values: 0+99x10}
      - {series: 'coinfer_aggregator_client_failures_total{client="idle", reason="error"}', values: 7x10}
      - {series: 'coinfer_aggregator_client_seconds_count{client="idle"}', values: 0x10}
    alert_rule_test:
      - alertname: ClientFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, client: bad}
            exp_annotations: {summary: bad gives no valid answer to 50% of queries.}

  - name: slow queries fire, however fast the probes are
    interval: 1m
    input_series:
      - {series: 'coinfer_gateway_request_seconds_bucket{route="/v1/predict", le="1.0"}', values: 0+100x10 1080+80x14}
      - {series: 'coinfer_gateway_request_seconds_bucket{route="/v1/predict", le="5.0"}', values: 0+100x25}
      - {series: 'coinfer_gateway_request_seconds_bucket{route="/v1/predict", le="+Inf"}', values: 0+100x25}
      - {series: 'coinfer_gateway_request_seconds_bucket{route="/healthz", le="1.0"}', values: 0+9000x25}
      - {series: 'coinfer_gateway_request_seconds_bucket{route="/healthz", le="5.0"}', values: 0+9000x25}
      - {series: 'coinfer_gateway_request_seconds_bucket{route="/healthz", le="+Inf"}', values: 0+9000x25}
    alert_rule_test:
      - {alertname: SlowQueries, eval_time: 10m}
      - alertname: SlowQueries
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: One query in twenty takes over 4s.}

  - name: the network's errors fire, and bad uploads and readiness probes do not
    interval: 1m
    input_series:
      - {series: 'coinfer_gateway_requests_total{route="/v1/predict"}', values: 0+60x20}
      - {series: 'coinfer_gateway_requests_total{route="/v2/models/{model}/infer"}', values: 0+40x20}
      - {series: 'coinfer_gateway_errors_total{route="/v1/predict", status="415"}', values: 0+40x20}
      - {series: 'coinfer_gateway_errors_total{route="/readyz", status="503"}', values: 0+40x20}
      - {series: 'coinfer_gateway_errors_total{route="/v1/predict", status="429"}', values: 0x10 4+4x9}
      - {series: 'coinfer_gateway_errors_total{route="/v2/models/{model}/infer", status="504"}', values: 0x10 6+6x9}
    alert_rule_test:
      - {alertname: QueriesFailing, eval_time: 10m}
      - alertname: QueriesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of queries fail.}

  - name: leaks and failed audits name the client or the network
    interval: 1m
    input_series:
      - {series: 'coinfer_audit_leaks{client="north", view="direct"}', values: 1x2}
      - {series: 'coinfer_audit_leaks{client="north", view="network"}', values: 0x2}
      - {series: 'coinfer_audit_leaks{view="network"}', values: 1x2}
      - {series: 'coinfer_audit_failed{client="north"}', values: 0x2}
      - {series: 'coinfer_audit_failed{client="south"}', values: 1x2}
    alert_rule_test:
      - alertname: MembershipLeak
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, client: north, view: direct}
            exp_annotations:
              summary: The direct answers show which images north trained on. Read the audit's report.
          - exp_labels: {severity: warning, view: network}
            exp_annotations:
              summary: The network answers show which images the network trained on. Read the audit's report.
      - alertname: AuditFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, client: south}
            exp_annotations: {summary: The newest audit of south failed.}

  - name: a spent quota is no failure
    interval: 1m
    input_series:
      - {series: 'coinfer_gateway_requests_total{route="/v1/predict"}', values: 0+60x20}
      - {series: 'coinfer_gateway_errors_total{route="/v1/predict", status="429"}', values: 0+30x20}
      - {series: coinfer_gateway_quota_refusals_total, values: 0+30x20}
    alert_rule_test:
      - {alertname: QueriesFailing, eval_time: 20m}

  - name: a certificate fires 30 days before its end, and rests once it is renewed
    interval: 1m
    input_series:
      - series: 'coinfer_certificate_expiry_timestamp_seconds{holder="north"}'
        values: 2592300x10 31536000x5
    alert_rule_test:
      - {alertname: CertificateExpiring, eval_time: 4m}
      - alertname: CertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, holder: north}
            exp_annotations: {summary: The certificate of north has under 30 days left. Renew it.}
      - {alertname: CertificateExpiring, eval_time: 13m}

  - name: a gateway that cannot read its keys or write its log
    interval: 1m
    input_series:
      - {series: coinfer_gateway_keys_stale, values: 0x4 1x5}
      - {series: coinfer_gateway_unrecorded_requests_total, values: 0x4 1+1x5}
    alert_rule_test:
      - {alertname: KeysUnreadable, eval_time: 4m}
      - {alertname: RequestsUnrecorded, eval_time: 4m}
      - alertname: KeysUnreadable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A gateway cannot read its --keys, so no new revocation reaches it. See its log.
      - alertname: RequestsUnrecorded
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A gateway cannot write its access log. Make room on its disk.}

  - name: each missing client and class fires until it is back
    interval: 1m
    input_series:
      - {series: 'coinfer_gateway_missing_clients{instance="a", client="north"}', values: 1x4 stale}
      - {series: 'coinfer_gateway_missing_clients{instance="b", client="north"}', values: 1x4 stale}
      - {series: 'coinfer_gateway_missing_classes{instance="a", class="crack"}', values: 1x4 stale}
      - {series: 'coinfer_gateway_missing_classes{instance="b"}', values: 3x4 stale}
    alert_rule_test:
      - alertname: ClientMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, client: north}
            exp_annotations:
              summary: north was there at the last calibration, and is not ready.
      - alertname: ClassMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, class: crack}
            exp_annotations:
              summary: No ready client holds crack, so such images get wrong labels. See `coinfer clients`.
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No ready client holds some classes, so such images get wrong labels. See `coinfer clients`.
      - {alertname: ClientMissing, eval_time: 6m}
      - {alertname: ClassMissing, eval_time: 6m}

  - name: unknown images fire once their share has risen, and only with enough images
    interval: 1m
    input_series:
      - {series: 'coinfer_gateway_decisions_total{decision="sure"}', values: 0+20x120}
      - {series: 'coinfer_gateway_decisions_total{decision="unknown"}', values: 0+1x60 70+10x59}
      - {series: 'coinfer_gateway_decisions_total{decision="unknown", task="few"}', values: 0+0.1x120}
      - {series: 'coinfer_aggregator_members{state="suspended"}', values: 0x60 1x60}
    alert_rule_test:
      - {alertname: UnknownRising, eval_time: 60m}
      - {alertname: ClientSuspended, eval_time: 70m}
      - alertname: UnknownRising
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 15% of the last hour's images were unknown. Check the cameras and what is sent.
      - alertname: ClientSuspended
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A client is suspended, perhaps by its screening. See `coinfer clients`.

  - name: a spool fires while a study waits long, and after it has refused an image
    interval: 1m
    input_series:
      - {series: coinfer_pacs_longest_wait_seconds, values: 0+60x30 0x30}
      - {series: 'coinfer_pacs_errors_total{route="store", status="429"}', values: 0x20 1x40}
      - {series: 'coinfer_pacs_errors_total{route="ask", status="429"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: PacsSpoolStuck, eval_time: 14m}
      - {alertname: PacsSpoolFull, eval_time: 14m}
      - alertname: PacsSpoolStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A study has waited over 15 minutes for its report. See the log of `coinfer pacs`.
      - alertname: PacsSpoolFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The spool of `coinfer pacs` has no room, so images are refused.
      - {alertname: PacsSpoolStuck, eval_time: 50m}
      - {alertname: PacsSpoolFull, eval_time: 50m}
