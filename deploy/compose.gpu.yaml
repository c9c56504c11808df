# docker compose -f compose.yaml -f deploy/compose.gpu.yaml up
services:
  segb:
    build: { target: "${SEGB_GPU_TARGET:-gpu}" }
    image: segb-gpu
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
