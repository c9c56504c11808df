# Name it in .env, so that every compose command reads it: see docs/deploy.md.
services:
  segb:
    build: { target: "${SEGB_GPU_TARGET:-gpu}" }
    image: segb-${SEGB_GPU_TARGET:-gpu}
    environment:
      SEGB_DEVICE: cuda # an image that cannot use the GPU then refuses to start
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
