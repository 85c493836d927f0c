# See docs/cluster.md. Secrets come from the environment, or from a file .env beside this one.
name: prowl

x-node: &node
  image: prowl
  init: true
  restart: unless-stopped
  shm_size: 2gb

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?}

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:-prowl}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prowl
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prowl]
      interval: 5s
    networks: [storage]
    volumes: [registry:/var/lib/postgresql/data]

  # Only its S3 port checks credentials, so the rest stay on its loopback.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.ip.bind=0.0.0.0
    environment: *s3
    networks: [storage]
    volumes: [objects:/data]

  # Ray's head, Dagster and the console. They are one container because a run is a Ray driver, which needs a node.
  head:
    <<: *node
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    hostname: prowl-head  # `prowl gc` tells a workspace from a copy of it by its host and path
    command:
      - sh
      - -c
      - >-
        python -P -m infra.store.create_bucket http://s3:8333 prowl
        && ray start --head --port=6379 --num-cpus=0 --include-dashboard=false
        --node-ip-address="$$(getent ahostsv4 ray-head | awk 'NR == 1 {print $$1}')"
        && exec sh /opt/prowl/infra/head.sh --host 0.0.0.0 --console-host 0.0.0.0
    environment:
      <<: [*ray, *s3]
      PGPASSWORD: ${PGPASSWORD:?}
      PROWL_CONSOLE_TOKEN: ${PROWL_CONSOLE_TOKEN:?}
      PROWL_PUBLIC_HOST: 127.0.0.1
      PROWL_SETTINGS: >-
        store.url=s3://prowl store.endpoint=http://s3:8333 registry.url=postgresql://prowl@postgres/prowl
        ray.address=auto ${PROWL_SETTINGS:-}
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_started}
    networks:
      storage:
      cluster: {aliases: [ray-head]}
    ports: ["127.0.0.1:3000:3000", "127.0.0.1:3001:3001"]
    volumes: [workspace:/workspace, "${PROWL_CODE:-../examples}:/code:ro"]

  worker:
    <<: *node
    pull_policy: never  # The head's build makes the image. Another by that name must never be pulled.
    command: ray start --block --address=ray-head:6379
    environment: *ray
    depends_on: [head]
    networks: [cluster]

networks:
  storage: {internal: true}
  cluster:

volumes:
  objects:
  registry:
  workspace:
