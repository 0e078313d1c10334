# docker compose -f docker/compose.yaml up cpu (or gpu). docs/docker.md has the settings.
name: holoserve

x-server: &server
  # The published port is what keeps the server on the host's loopback.
  command: serve --bind tcp://0.0.0.0:5555 --trusted-network ${HOLOSERVE_OPTIONS:-}
  ports: ["127.0.0.1:${HOLOSERVE_PORT:-5555}:5555"]
  user: ${HOLOSERVE_UID:-1000}
  environment:
    DISPLAY: ${DISPLAY:-}
  volumes:
    - /tmp/.X11-unix:/tmp/.X11-unix:ro
    - ${HOLOSERVE_BENCH:-.}:/bench
    - cache:/cache
  ipc: ${HOLOSERVE_IPC:-shareable}
  shm_size: 1280mb # the pool's 1 GiB, and some for OpenGL
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  cpu:
    <<: *server
    profiles: [cpu]
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
  gpu:
    <<: *server
    profiles: [gpu]
    build: { context: .., dockerfile: docker/Dockerfile, target: gpu }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu, compute, utility, graphics, display] }]

volumes:
  cache:
