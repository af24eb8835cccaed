# Build it from the repository's root: docker build -f deploy/Dockerfile -t headwater .
# For deploy/kubernetes, add --build-arg EXTRAS=cluster,kafka,server. KubeRay needs /bin/bash and `ray` on the PATH.
FROM python:3.13-slim

ARG EXTRAS=kafka,sql
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && useradd --system --create-home --uid 10001 headwater \
    && install --directory --owner headwater /state

USER 10001
WORKDIR /flow
ENV XDG_CACHE_HOME=/state/cache
VOLUME /state
HEALTHCHECK --interval=1m --timeout=30s --start-period=5m CMD ["headwater", "status", "--state", "/state/run"]
ENTRYPOINT ["headwater"]
CMD ["run", "flow.yaml", "--state", "/state/run"]
