# Scrapes each controller with an operator's certificate: railwright certificates DIR --operator prometheus
rule_files: [rules.yml]
scrape_configs:
  - job_name: railwright  # rules.yml needs this name
    scrape_interval: 10s  # the rates are means over --window, so a longer interval would miss some
    scheme: https
    tls_config:
      ca_file: /etc/prometheus/railwright/ca.pem
      cert_file: /etc/prometheus/railwright/cert.pem
      key_file: /etc/prometheus/railwright/key.pem
      server_name: controller.railwright.invalid  # every controller's certificate has this name
    static_configs:
      - targets: [controller:7462]
