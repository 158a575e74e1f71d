# Any image with Python 3.11 or later, and its venv module, will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/fleetqueue
COPY . /source
# py-rattler serves only the sandbox.
RUN /opt/fleetqueue/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source \
 && /opt/fleetqueue/bin/pip uninstall --yes py-rattler setuptools pip

FROM ${BASE}
COPY --from=build /opt/fleetqueue /opt/fleetqueue
ENV PATH=/opt/fleetqueue/bin:/usr/local/bin:/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8081 9443
ENTRYPOINT ["fleetqueue"]
CMD ["run"]
