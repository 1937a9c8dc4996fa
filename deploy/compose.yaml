# Two nodes, Redis, and an agent whose only way out is the gateway. See docs/deploy.md.
name: keyleash

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gateway: &gateway
  <<: *confined
  image: keyleash:0.1.0
  restart: unless-stopped
  env_file: secrets/gateway.env
  configs:
    - { source: policy, target: /etc/keyleash/policy/keyleash.toml }
  secrets:
    - { source: certificate, target: /etc/keyleash/tls/tls.crt }
    - { source: key, target: /etc/keyleash/tls/tls.key }
  networks:
    agents: { aliases: [keyleash] }
    store: {}
    outside: {}
  ulimits: { nofile: 65536 }
  stop_grace_period: 15s
  healthcheck:
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7700"]
    interval: 2s
    retries: 15
  environment:
    # The system's roots, and this deployment's own certificate for the command line.
    SSL_CERT_DIR: /etc/ssl/certs
    SSL_CERT_FILE: /etc/keyleash/tls/tls.crt

services:
  redis:
    <<: *confined
    image: redis:7.4-alpine
    user: redis
    restart: unless-stopped
    env_file: secrets/redis.env
    command:
      - sh
      - -c
      - exec redis-server --requirepass "$$REDIS_PASSWORD" --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH="$$REDIS_PASSWORD" redis-cli ping | grep -q PONG']
      interval: 2s
      retries: 15

  # It starts first, so it seeds the store.
  gateway-1:
    <<: *gateway
    build: { context: .., dockerfile: deploy/Dockerfile }
    volumes: ["gateway-1:/var/lib/keyleash"]
    ports: ["127.0.0.1:7701:7701"]
    depends_on:
      redis: { condition: service_healthy }

  gateway-2:
    <<: *gateway
    pull_policy: never
    volumes: ["gateway-2:/var/lib/keyleash"]
    depends_on:
      gateway-1: { condition: service_healthy }

  # It alone holds the agent's identity and token. It is not restarted, so a kill ends the run.
  relay:
    <<: *confined
    profiles: [agent]
    image: keyleash:0.1.0
    pull_policy: never
    command: [relay, --dir, /run/keyleash]
    env_file: secrets/agent.env
    environment:
      KEYLEASH_GATEWAY: https://keyleash:7700
      KEYLEASH_AGENT: example
      SSL_CERT_FILE: /etc/keyleash/tls/tls.crt
    secrets:
      - { source: certificate, target: /etc/keyleash/tls/tls.crt }
    volumes: ["relay:/run/keyleash"]
    networks: [agents]
    healthcheck:
      test: [CMD, test, -f, /run/keyleash/env]
      interval: 1s
      retries: 30
    depends_on:
      gateway-1: { condition: service_healthy }

  # Put your own image and command here.
  agent:
    <<: *confined
    profiles: [agent]
    image: curlimages/curl:8.11.1
    user: "10001"
    entrypoint: [sh, -c, '. /run/keyleash/env && exec "$$@"', agent]
    command: [curl, -sS, "https://billing.example.test/v1/invoices/1"]
    network_mode: service:relay
    volumes: ["relay:/run/keyleash:ro"]
    tmpfs: [/tmp]
    depends_on:
      relay: { condition: service_healthy }

networks:
  agents:
    internal: true
    # Without this, the host itself has an address on the network.
    driver_opts: { com.docker.network.bridge.gateway_mode_ipv4: isolated }
  store: { internal: true }
  outside: {}

volumes:
  redis: {}
  gateway-1: {}
  gateway-2: {}
  relay: {}

configs:
  policy: { file: keyleash.toml }

secrets:
  certificate: { file: secrets/tls.crt }
  key: { file: secrets/tls.key }
