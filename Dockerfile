# Targets: cpu (the default), gpu, gpu-torch, train and loadtest.

FROM python:3.11-slim AS source
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY service service
COPY training training
RUN python -m venv /opt/segb

FROM source AS build-gpu
RUN /opt/segb/bin/pip install '.[gpu]'

# Every other image runs ONNX Runtime on the CPU alone, and never loads its 282 MB CUDA provider.
FROM source AS build
RUN /opt/segb/bin/pip install . && find /opt/segb -name libonnxruntime_providers_cuda.so -delete

FROM build AS build-gpu-torch
RUN /opt/segb/bin/pip install '.[train]' torch==2.13.0

# PyPI's PyTorch brings several GB of CUDA. To train on a GPU, use gpu-torch.
FROM build AS build-train
RUN /opt/segb/bin/pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch==2.13.0+cpu
RUN /opt/segb/bin/pip install '.[train]' torch==2.13.0+cpu

FROM build AS build-loadtest
RUN /opt/segb/bin/pip install locust

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 --home-dir /data segb && install -d -o segb -g segb /data
# Listening beyond loopback needs SEGB_API_KEY or SEGB_API_KEY_FILE.
ENV PATH=/opt/segb/bin:$PATH PYTHONUNBUFFERED=1 SEGB_HOST=0.0.0.0 SEGB_STATE_DIR=/data
USER 10001
WORKDIR /data
ENTRYPOINT ["segb"]

FROM runtime AS train
COPY --from=build-train /opt/segb /opt/segb
CMD ["--help"]

FROM runtime AS loadtest
COPY --from=build-loadtest /opt/segb /opt/segb
COPY loadtest /src/loadtest
WORKDIR /src
ENTRYPOINT ["locust", "-f", "loadtest/locustfile.py", "--headless", "--only-summary"]

FROM runtime AS service
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=60s \
  CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["serve"]

# The CUDA libraries come from pip. The driver comes from the NVIDIA container runtime, or from GKE's mount.
FROM service AS cuda
ENV SEGB_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM cuda AS gpu
COPY --from=build-gpu /opt/segb /opt/segb

FROM cuda AS gpu-torch
ENV SEGB_RUNTIME=torch
COPY --from=build-gpu-torch /opt/segb /opt/segb

FROM service AS cpu
COPY --from=build /opt/segb /opt/segb
