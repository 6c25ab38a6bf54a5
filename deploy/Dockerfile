# The targets aggregator, gateway, auditor, pacs, client and site, which is a client without torch.
# Each holds one dependency group of pyproject.toml. Build from the root:
#   docker build -f deploy/Dockerfile --target client -t coinfer-client .
# It needs no BuildKit. docs/deployment.md lists the build arguments.
ARG PYTHON_IMAGE=python:3.11-slim

FROM $PYTHON_IMAGE AS python
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# Lists in a stage of their own, so that the slow layers outlive other changes to pyproject.toml.
FROM python AS source
RUN pip install hatchling 'packaging>=26.1'
COPY . /source
WORKDIR /source
RUN mkdir /lists \
 && python -c "import pathlib, tomllib; \
from packaging.dependency_groups import resolve_dependency_groups as resolve; \
file = tomllib.loads(pathlib.Path('pyproject.toml').read_text()); \
groups, extras = file['dependency-groups'], file['project']['optional-dependencies']; \
lists = {name: resolve(groups, name) for name in groups} | extras; \
[pathlib.Path('/lists', name).write_text('\n'.join(lines)) for name, lines in lists.items()]" \
 && grep -E '^torch(vision)?==' constraints.txt > /lists/torch \
 && grep -vE '^torch(vision)?==' constraints.txt > /lists/pins
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /dist . \
 && pip install --no-deps --target /package /dist/*.whl

# Every other service's group contains the aggregator's.
FROM python AS serving
COPY --from=source /lists/aggregator /lists/pins /lists/
RUN pip install --constraint /lists/pins --requirement /lists/aggregator
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /tmp coinfer \
 && install -d -o coinfer -g coinfer /state /encoder /rules /reports /samples /tokens/join /tokens/service
ENV PATH=/opt/coinfer/bin:$PATH PYTHONPATH=/opt/coinfer HOME=/tmp HF_HOME=/state/huggingface \
    ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 \
    OPENBLAS_NUM_THREADS=1 COINFER_HOST=0.0.0.0 COINFER_STATE=/state COINFER_METRICS_PORT=9100
ENTRYPOINT ["coinfer"]

FROM serving AS aggregator
COPY --from=source /package /source/deploy/probe.py /source/deploy/local_proxy.py /opt/coinfer/
USER 10001:10001
ENV COINFER_PORT=50051
HEALTHCHECK --interval=30s --timeout=15s --start-period=1m CMD ["python", "-m", "probe", "grpc"]
CMD ["aggregator"]

FROM serving AS gateway
COPY --from=source /lists/gateway /lists/
RUN pip install --constraint /lists/pins --requirement /lists/gateway
COPY --from=source /package /source/deploy/probe.py /opt/coinfer/
USER 10001:10001
ENV COINFER_PORT=8000
HEALTHCHECK --interval=30s --timeout=15s --start-period=1m CMD ["python", "-m", "probe", "http"]
CMD ["gateway"]

FROM serving AS pacs
COPY --from=source /lists/pacs /lists/
RUN pip install --constraint /lists/pins --requirement /lists/pacs
COPY --from=source /package /source/deploy/probe.py /opt/coinfer/
USER 10001:10001
ENV COINFER_PORT=11112
HEALTHCHECK --interval=30s --timeout=15s --start-period=1m CMD ["python", "-m", "probe", "pacs"]
CMD ["pacs"]

FROM serving AS reading
COPY --from=source /lists/site /lists/
RUN pip install --constraint /lists/pins --requirement /lists/site

FROM reading AS site
COPY --from=source /package /source/deploy/probe.py /opt/coinfer/
USER 10001:10001
ENV COINFER_PORT=50053
HEALTHCHECK --interval=30s --timeout=15s --start-period=1m CMD ["python", "-m", "probe", "grpc"]
CMD ["client"]

FROM reading AS training
# Which build of torch uv fetches, such as cpu or cu130. `pip` takes whatever pip finds.
ARG TORCH_BACKEND=cpu
# Instead of the tested versions, such as "torch==2.13.0 torchvision==0.28.0".
ARG TORCH=""
COPY --from=source /lists/torch /lists/training /lists/backbone /lists/
RUN set -- --constraint /lists/pins ${TORCH:---requirement /lists/torch} \
 && if [ "$TORCH_BACKEND" = pip ]; then pip install "$@"; else \
      pip install --target /tmp/uv uv \
      && /tmp/uv/bin/uv pip install --system --no-cache --compile-bytecode \
           --torch-backend "$TORCH_BACKEND" "$@" \
      && rm -r /tmp/uv; \
    fi
# `backbone` adds timm, for its models as encoders.
ARG EXTRA=""
RUN pip install --constraint /lists/pins --requirement /lists/training ${EXTRA:+--requirement /lists/$EXTRA}
COPY --from=source /package /source/deploy/probe.py /opt/coinfer/
USER 10001:10001
HEALTHCHECK --interval=30s --timeout=15s --start-period=1m CMD ["python", "-m", "probe", "grpc"]

# The auditor trains reference models, so it needs torch too.
FROM training AS auditor
ENV COINFER_PORT=50052
CMD ["auditor"]

FROM training AS client
COPY --from=source /source/deploy/ensure_encoder.py /opt/coinfer/
ENV COINFER_PORT=50053
CMD ["client"]
