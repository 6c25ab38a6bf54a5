# A service's name resolves to all of its replicas, in Compose and in Kubernetes alike.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: client
    dns_sd_configs:
      - {names: [client], type: A, port: 9100, refresh_interval: 5s}
  - job_name: aggregator
    dns_sd_configs:
      - {names: [aggregator], type: A, port: 9100, refresh_interval: 5s}
  - job_name: auditor
    dns_sd_configs:
      - {names: [auditor], type: A, port: 9100, refresh_interval: 5s}
  - job_name: gateway
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8000, refresh_interval: 5s}
  - job_name: pacs
    dns_sd_configs:
      - {names: [pacs], type: A, port: 9100, refresh_interval: 30s}
