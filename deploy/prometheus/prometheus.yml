global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: scanside
    authorization:
      credentials_file: /var/lib/scanside/api-key
    static_configs:
      - targets: [scanside:8000]
