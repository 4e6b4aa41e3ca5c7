# Scrapes one cluster whose processes run with --monitor-port 7410.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The rules know Berth's processes by this job name.
  - job_name: berth
    # Beyond loopback, give every process BERTH_MONITOR_TOKEN and put the same text in this file.
    # authorization:
    #   credentials_file: /etc/prometheus/berth.token
    static_configs:
      - targets: ["127.0.0.1:7410"]
