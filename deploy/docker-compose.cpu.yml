# docker compose -f docker-compose.yml -f deploy/docker-compose.cpu.yml up
services:
  export:
    environment: { DRAGOMAN_DEVICE: cpu }
  dragoman:
    build: { target: cpu }
    environment: { DRAGOMAN_DEVICE: cpu }
    deploy: !reset null
