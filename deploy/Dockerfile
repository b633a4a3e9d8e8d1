# From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/mlrun \
 && /opt/mlrun/bin/pip install --no-cache-dir -c constraints.txt ".[postgres,cloud]"

FROM ${BASE}
# git and ssh fetch runs' code, and tini reaps what they leave. ssh needs the user to have a name.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home mlrun \
 && install -d -o mlrun -g mlrun /var/lib/mlrun
COPY --from=build /opt/mlrun /opt/mlrun
ENV PATH=/opt/mlrun/bin:$PATH \
    MLRUN_DATA_DIR=/var/lib/mlrun/data \
    MLRUN_LISTEN=0.0.0.0:50051
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 50051
ENTRYPOINT ["tini", "--", "mlrun-service"]
