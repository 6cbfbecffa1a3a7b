# Two brokers and a worker on one machine. docs/deployment.md says what to put in .env.
name: towline

x-towline: &towline
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    TOWLINE_DB: postgresql://towline:${POSTGRES_PASSWORD:?set it in .env}@postgres/towline
    TOWLINE_REDIS: redis://:${REDIS_PASSWORD:?set it in .env}@redis
  init: true  # reaps the ssh connections that outlive their commands
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  ulimits:
    nofile: 65536  # each pilot keeps connections open

x-broker: &broker
  <<: *towline
  command:
    - broker
    - --host=0.0.0.0
    - --public-url=https://${PUBLIC_HOST:?set it in .env}:8650,https://${PUBLIC_HOST:?set it in .env}:8651
    - --blobs=/srv/blobs
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        import ssl, urllib.request as web;
        web.build_opener(web.ProxyHandler({}), web.HTTPSHandler(context=ssl._create_unverified_context()))
        .open("https://127.0.0.1:8650/healthz")
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: towline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck:
      # Over TCP, on which the server does not listen until its first set-up is over.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=towline]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    # Nothing in it needs to survive.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  broker-1:
    <<: *broker
    hostname: broker-1
    ports: ["8650:8650"]
    volumes: [home-1:/var/lib/towline, blobs:/srv/blobs, ssh:/home/towline/.ssh]

  broker-2:
    <<: *broker
    hostname: broker-2
    ports: ["8651:8650"]
    volumes: [home-2:/var/lib/towline, blobs:/srv/blobs, ssh:/home/towline/.ssh]

  worker:
    <<: *towline
    hostname: worker
    command: [worker]
    # A broker must have recorded the blobs' location.
    depends_on:
      broker-1: {condition: service_healthy}
    volumes: [home-worker:/var/lib/towline, blobs:/srv/blobs, ssh:/home/towline/.ssh]

volumes:
  database:
  blobs:
  ssh:
  home-1:
  home-2:
  home-worker:
