# For GMAP on this machine: prometheus --config.file deploy/monitoring/prometheus.yml
global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: userservice
    metrics_path: /userservice/actuator/prometheus
    static_configs: [{ targets: ["127.0.0.1:8080"] }]
  - job_name: bidservice
    metrics_path: /bidservice/actuator/prometheus
    static_configs: [{ targets: ["127.0.0.1:8081"] }]
