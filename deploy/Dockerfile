# Build from the root of the checkout: docker build -f deploy/Dockerfile .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY wire wire
COPY core core
COPY containers containers
COPY pilot pilot
COPY site-adapters site-adapters
COPY broker broker
COPY client client
RUN python -m venv /opt/towline && /opt/towline/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'

FROM python:3.12-slim
# A new volume takes the owner of the folder that it covers.
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 8650 towline \
    && install -d -o towline -g towline -m 700 /var/lib/towline /srv/blobs /home/towline/.ssh
COPY --from=build /opt/towline /opt/towline
ENV PATH=/opt/towline/bin:$PATH TOWLINE_HOME=/var/lib/towline
USER towline
ENTRYPOINT ["towline"]
