# Train on NVIDIA GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up --build
# The host needs the NVIDIA Container Toolkit. Trained models are still served on the CPU.
x-cuda: &cuda
  args:
    TORCH_BACKEND: ${TORCH_BACKEND:-cu130}

x-gpu: &gpu
  resources:
    reservations:
      devices:
        - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  client: {build: *cuda, deploy: *gpu}
  # These need no GPU, but this way they share the clients' layers.
  auditor: {build: *cuda}
  calibration: {build: *cuda}
  data: {build: *cuda}
  encoder: {build: *cuda}
