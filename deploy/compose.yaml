# Two nodes on one PostgreSQL, behind nginx. See docs/guides/deploying.md.
name: errand

x-node: &node
  build: ..
  init: true
  restart: unless-stopped
  # Longer than tasks.shutdownGrace, so that a node is not killed while it finishes its work.
  stop_grace_period: 20s
  environment:
    ERRAND_DB: postgres://errand@postgres/errand
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    ERRAND_SECRET: ${ERRAND_SECRET:?Set ERRAND_SECRET, for example from openssl rand -hex 32}
    ERRAND_API_KEY: ${ERRAND_API_KEY:?Set ERRAND_API_KEY to the admin key}
    ERRAND_PUBLIC_URL: ${ERRAND_PUBLIC_URL:-http://127.0.0.1:4280}
  volumes:
    - ../examples/skills:/srv/skills:ro
  depends_on:
    postgres: { condition: service_healthy }

services:
  node1: *node
  node2: *node

  proxy:
    image: nginx:stable
    restart: unless-stopped
    ports:
      - 127.0.0.1:4280:4280
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      node1: { condition: service_healthy, restart: true }
      node2: { condition: service_healthy, restart: true }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: errand
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, errand]
      interval: 2s
      retries: 30

volumes:
  data:
