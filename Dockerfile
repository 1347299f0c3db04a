ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/moorage/venv \
    && /opt/moorage/venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[agent,scheduler]" \
    && /opt/moorage/venv/bin/moorage launch --write-archive /opt/moorage/launch.pyz \
    && chmod 644 /opt/moorage/launch.pyz

# The webhook's init container runs this image's `cp`, as any user, to give a pod launch.pyz.
FROM ${BASE}
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/venv/bin:${PATH} PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["moorage"]
