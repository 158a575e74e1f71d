# Any image with Python 3.11 or later, and its venv module, will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
COPY . /source
# uv does not read which index pip is told to use. py-rattler serves only the sandbox.
RUN python3 -m venv /tmp/uv \
 && /tmp/uv/bin/pip install --no-cache-dir --constraint /source/constraints.txt uv \
 && python3 -m venv --without-pip /opt/fleetqueue \
 && echo py-rattler >/tmp/uv/excluded \
 && UV_DEFAULT_INDEX="${PIP_INDEX_URL:-$(/tmp/uv/bin/pip config get global.index-url 2>/dev/null)}" \
    /tmp/uv/bin/uv pip install --python /opt/fleetqueue --system-certs --no-cache --compile-bytecode \
      --constraint /source/constraints.txt --excludes /tmp/uv/excluded /source \
 && rm -r /tmp/uv

FROM ${BASE}
COPY --from=build /opt/fleetqueue /opt/fleetqueue
ENV PATH=/opt/fleetqueue/bin:/usr/local/bin:/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8081 9443
ENTRYPOINT ["fleetqueue"]
CMD ["run"]
