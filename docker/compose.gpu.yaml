# Needs NVIDIA's driver, 580 or later, and its container toolkit on the host.
services:
  scanside:
    image: scanside:0.1.0-gpu
    build:
      args:
        EXTRAS: gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
