# One job for each pool. See docs/monitoring.md for the token and the certificate.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: towline
    scrape_interval: 15s
    scheme: https
    authorization:
      credentials_file: towline.token
    tls_config: # for a certificate of the broker's own making
      ca_file: towline.pem
      server_name: head # the name in it, whichever broker answers
    static_configs:
      # Each broker by its own address, never through a load balancer.
      - targets: ["head:8650"]
