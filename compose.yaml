# `docker compose up` trains 12 clients on CIFAR-10 and serves them at http://127.0.0.1:8000.
# docs/deployment.md lists the variables. One with no value here is passed on if you set it.
name: coinfer

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile
  args: [PYTHON_IMAGE, TORCH_BACKEND, TORCH, EXTRA]

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-service: &service
  <<: *confined
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    tokens: {condition: service_completed_successfully}

# Every query passes two processes, which would otherwise wait behind a dozen clients for a core.
x-ahead: &ahead 8192

# COINFER_DATA is the source of a mount, so that one variable takes a name or a folder:
# `cifar10` and `digits` name empty volumes, and a path is mounted at /data.
x-data: &data ${COINFER_DATA:-cifar10}:/data:ro
x-with-data: &with-data
  - sh
  - -c
  - case $$COINFER_DATA in cifar10|digits) ;; *) COINFER_DATA=/data ;; esac; exec "$$@"
  - sh

# Only a proxy publishes ports, as Docker before 28 lets the LAN reach those on 127.0.0.1 too.
x-proxy: &proxy
  <<: *confined
  build: {<<: *build, target: aggregator}
  entrypoint: [python, -m, local_proxy]
  restart: unless-stopped
  cpu_shares: *ahead
  networks: [operator, published]

services:
  proxy:
    <<: *proxy
    command: [gateway, "8000", prometheus, "9090"]
    healthcheck: {test: [CMD, python, -m, probe, proxy, "8000"]}
    ports:
      - 127.0.0.1:${COINFER_PORT:-8000}:8000
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090

  client:
    <<: *service
    build: {<<: *build, target: client}
    entrypoint: *with-data
    command: [coinfer, client]
    deploy:
      replicas: ${COINFER_CLIENTS:-12}
    depends_on:
      tokens: {condition: service_completed_successfully}
      data: {condition: service_completed_successfully}
    environment:
      COINFER_AGGREGATOR: aggregator:50051
      COINFER_JOIN_TOKEN_FILE: /tokens/join/token
      COINFER_DATA: ${COINFER_DATA:-cifar10}
      COINFER_SHARDS: ${COINFER_SHARDS:-5}
      COINFER_CLIENTS:
      COINFER_ALPHA:
      COINFER_PARTITION:
      COINFER_SEED:
      COINFER_RECIPE:
      COINFER_EPSILON: ${COINFER_EPSILON:-inf}
      COINFER_NETWORK:
      COINFER_EPOCHS:
      COINFER_QUALITY:
      COINFER_INT8:
      COINFER_INPUT_SIZE:
      COINFER_TURNS:
      COINFER_FLIPS:
      COINFER_TRAINERS:
      COINFER_ANSWER_DECIMALS:
      COINFER_ANSWER_TOP_K:
      COINFER_LABEL_ONLY:
      COINFER_ALLOW_AUDITS: ${COINFER_ALLOW_AUDITS:-true}
    volumes:
      - state:/state
      - join-token:/tokens/join:ro
      - *data
    networks: [members]

  aggregator:
    <<: *service
    build: {<<: *build, target: aggregator}
    entrypoint:
      - sh
      - -c
      - if [ -e /encoder/encoder.json ]; then export COINFER_ENCODER=/encoder; fi; exec "$$@"
      - sh
    command: [coinfer, aggregator]
    depends_on:
      tokens: {condition: service_completed_successfully}
      encoder: {condition: service_completed_successfully}
    # So that a change of recipe restarts it.
    labels: {coinfer.recipe: "${COINFER_RECIPE:-}"}
    cpu_shares: *ahead
    environment:
      COINFER_JOIN_TOKEN_FILE: /tokens/join/token
      COINFER_SERVICE_TOKEN_FILE: /tokens/service/token
      COINFER_RULE:
      COINFER_QUORUM:
      COINFER_DEADLINE:
    volumes:
      - rules:/state
      - ${COINFER_ENCODER:-encoder}:/encoder:ro
      - join-token:/tokens/join:ro
      - service-token:/tokens/service:ro
    networks: [members, operator]

  gateway:
    <<: *service
    build: {<<: *build, target: gateway}
    cpu_shares: *ahead
    environment:
      COINFER_AGGREGATOR: aggregator:50051
      COINFER_AUDITOR: auditor:50052
      COINFER_SERVICE_TOKEN_FILE: /tokens/service/token
      COINFER_SAMPLES: /samples/images
      COINFER_API_KEY:
      # The proxy lets only this machine in, and no client reaches the gateway's network.
      COINFER_INSECURE: "true"
      COINFER_ALLOW_VOTES: ${COINFER_ALLOW_VOTES:-true}
      COINFER_ALLOW_AUDITS: ${COINFER_ALLOW_AUDITS:-true}
      COINFER_ALLOW_RULES: ${COINFER_ALLOW_RULES:-true}
    volumes:
      - samples:/samples:ro
      - service-token:/tokens/service:ro
    networks: [operator]

  # It orders audits from the clients, and sees no model and no image.
  auditor:
    <<: *service
    build: {<<: *build, target: auditor}
    environment:
      COINFER_AGGREGATOR: aggregator:50051
      COINFER_SERVICE_TOKEN_FILE: /tokens/service/token
      COINFER_REPORTS: /reports
      COINFER_AUDIT_EVERY:
      COINFER_AUDIT_ON_CHANGE:
    volumes:
      - reports:/reports
      - service-token:/tokens/service:ro
    networks: [operator]

  prometheus:
    <<: *confined
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    networks: [members, operator]

  grafana:
    profiles: [grafana]
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/coinfer/dashboard.json
    volumes:
      - ./deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/coinfer.yaml:ro
      - ./deploy/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/coinfer.yaml:ro
      - ./deploy/grafana/dashboard.json:/etc/coinfer/dashboard.json:ro
    networks: [operator]

  grafana-proxy:
    <<: *proxy
    profiles: [grafana]
    command: [grafana, "3000"]
    healthcheck: {test: [CMD, python, -m, probe, proxy, "3000"]}
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]

  pacs:
    <<: *service
    profiles: [pacs]
    build: {<<: *build, target: pacs}
    depends_on: [orthanc]
    environment:
      COINFER_URL: http://gateway:8000
      COINFER_SEND_TO: ORTHANC@orthanc:4242
      COINFER_TRUST: orthanc
      COINFER_API_KEY:
      COINFER_SNAPSHOT:
      COINFER_LOCAL:
      COINFER_QUIET:
      XDG_CACHE_HOME: /state/cache
    volumes:
      - spool:/state
    networks: [operator, dicom]

  # An archive that forwards what it gets to `pacs`. It makes its password at the first start.
  orthanc:
    <<: *confined
    profiles: [pacs]
    image: ${ORTHANC_IMAGE:-jodogne/orthanc:1.12.8}
    restart: unless-stopped
    user: "10001:10001"
    entrypoint:
      - sh
      - -euc
      - |
        umask 077
        [ -s /var/tmp/password ] || head -c 18 /dev/urandom | base64 > /var/tmp/password
        ORTHANC_PASSWORD=$$(cat /var/tmp/password) exec Orthanc /etc/coinfer/orthanc.json
    volumes:
      - ./deploy/orthanc:/etc/coinfer:ro
      # A new volume takes its folder's mode, and any user may write to this one.
      - archive:/var/tmp
    networks: [dicom]

  orthanc-proxy:
    <<: *proxy
    profiles: [pacs]
    command: [orthanc, "8042", orthanc, "4242"]
    healthcheck: {test: [CMD, python, -m, probe, proxy, "8042"]}
    ports:
      - 127.0.0.1:${ORTHANC_PORT:-8042}:8042
      - 127.0.0.1:${ORTHANC_DICOM_PORT:-4242}:4242
    networks: [dicom, published]

  # Makes the tokens that are missing, and exits. Each has a volume of its own.
  tokens:
    <<: *confined
    build: {<<: *build, target: aggregator}
    entrypoint:
      - sh
      - -euc
      - |
        umask 077
        for file in /tokens/join/token /tokens/service/token; do
          [ -s $$file ] || head -c 33 /dev/urandom | base64 > $$file
        done
    healthcheck: {disable: true}
    volumes:
      - join-token:/tokens/join
      - service-token:/tokens/service
    network_mode: none

  # Downloads or checks the data once for all clients, picks the dashboard's samples, and exits.
  data:
    <<: *confined
    build: {<<: *build, target: client}
    entrypoint: *with-data
    command:
      - sh
      - -c
      - rm -rf /samples/images &&
        exec python -m coinfer_cli.launcher.sample "$$COINFER_DATA" /state /samples/images
    healthcheck: {disable: true}
    environment:
      COINFER_DATA: ${COINFER_DATA:-cifar10}
    volumes:
      - state:/state
      - samples:/samples
      - *data
    networks: [outside]

  # Calibrates `auto` on held-out images once all clients are ready. Restart it to do so again.
  calibration:
    <<: *confined
    build: {<<: *build, target: client}
    entrypoint: *with-data
    # It stays, as `docker compose up --wait` takes any exit for a failure.
    command:
      - sh
      - -c
      - python -m coinfer_cli.launcher.calibration
        http://gateway:8000 ${COINFER_CLIENTS:-12} "$$COINFER_DATA" /state /rules
        || touch /tmp/failed;
        exec sleep infinity
    healthcheck: {test: [CMD, test, "!", -e, /tmp/failed]}
    depends_on:
      data: {condition: service_completed_successfully}
      aggregator: {condition: service_started}
    environment:
      COINFER_DATA: ${COINFER_DATA:-cifar10}
      COINFER_API_KEY:
    volumes:
      - state:/state
      - rules:/rules
      - *data
    networks: [operator]

  # Makes the default encoder if the recipe builds on one and COINFER_ENCODER names no folder.
  encoder:
    <<: *confined
    build: {<<: *build, target: client}
    entrypoint: [python, -m, ensure_encoder, /encoder]
    healthcheck: {disable: true}
    environment:
      COINFER_RECIPE:
      HF_HOME: /tmp/huggingface
    volumes:
      - ${COINFER_ENCODER:-encoder}:/encoder
    networks: [outside]

networks:
  members: {internal: true}
  operator: {internal: true}
  dicom: {internal: true}
  published:
  # For a service that must reach other machines.
  outside:

volumes:
  state:
  encoder:
  rules:
  reports:
  samples:
  prometheus:
  spool:
  archive:
  join-token:
  service-token:
  cifar10:
  digits:
