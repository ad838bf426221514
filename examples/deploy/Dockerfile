# This file has not been built. From the root of the checkout:
#   docker build -f examples/deploy/Dockerfile -t onbeat .
#   docker run -d --name onbeat --init --stop-timeout 45 -p 127.0.0.1:8080:8080 -v onbeat:/data onbeat
#   docker exec onbeat cat /data/token
# Behind a TLS proxy, add -e ONBEAT_PUBLIC_URL=https://onbeat.example.com to `docker run`.
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY requirements/runtime.txt ./
COPY shared shared
COPY functions functions
COPY infra infra
RUN python -m venv /opt/onbeat && /opt/onbeat/bin/pip install --no-cache-dir -c runtime.txt ".[otel]"

FROM python:3.12-slim
COPY --from=build /opt/onbeat /opt/onbeat
RUN useradd --system --uid 10001 --home-dir /data onbeat && install -d -o onbeat -m 700 /data
USER 10001
ENV PATH=/opt/onbeat/bin:$PATH ONBEAT_DATA=/data
# Use a local volume, and one container at a time. SQLite is not safe on a network share.
VOLUME /data
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/ready', timeout=5)"]
ENTRYPOINT ["onbeat"]
CMD ["serve", "--host", "0.0.0.0"]
