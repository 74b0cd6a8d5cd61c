# On a GPU host:   docker compose up
# With no GPU:     docker compose -f docker-compose.yml -f deploy/docker-compose.cpu.yml up
# docs/deployment.md lists the variables.
name: dragoman

x-models: &models
  DRAGOMAN_MODELS: ${DRAGOMAN_MODELS:-google-t5/t5-small}
  DRAGOMAN_DEVICE: cuda
  DRAGOMAN_PRECISION:
  HF_TOKEN:

services:
  # Downloads and exports the models, then exits. Only this image has torch.
  export:
    build: { context: ., dockerfile: deploy/Dockerfile, target: export }
    environment: *models
    volumes: &volumes
      - models:/data
    restart: "no"

  dragoman:
    build: { context: ., dockerfile: deploy/Dockerfile, target: cuda }
    depends_on:
      export: { condition: service_completed_successfully }
    environment:
      <<: *models
      DRAGOMAN_API_KEY: # Passed on only if it is set.
      DRAGOMAN_GPU_MEMORY:
      DRAGOMAN_DRAIN_TIMEOUT: 300
    volumes: *volumes
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    ports:
      - ${DRAGOMAN_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/ready')"]
      interval: 10s
      start_period: 15m
    restart: unless-stopped
    stop_grace_period: 310s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  # It has no accounts, so no password: whoever reaches the port can view the dashboard, and change nothing.
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dragoman.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  models:
  prometheus:
