# A Prometheus that scrapes a server with `listen = 127.0.0.1:7421` in its [http] section.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: copyhold
    static_configs:
      - targets: ["127.0.0.1:7421"]
    # The token alone, from a user that may read the series that you want metrics of:
    #   copyhold user add prometheus --read / --read hdfs:/// | sed -n 's/^token = //p' >copyhold.token
    authorization:
      credentials_file: copyhold.token
