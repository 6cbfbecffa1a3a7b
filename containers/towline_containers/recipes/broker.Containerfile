# A Towline broker. Build it in a folder that holds Towline's wheel:
#
#   podman build -t towline-broker -f Containerfile .
#   podman run -d --name broker -p 8650:8650 -v towline:/var/lib/towline towline-broker --public-url https://HOST:8650
#   podman exec broker towline user add alice
ARG BASE=python:3.12-slim
FROM $BASE

# Sites are reached over SSH.
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client && rm -rf /var/lib/apt/lists/*
COPY towline-*.whl /tmp/
RUN pip install --no-cache-dir "$(echo /tmp/towline-*.whl)[all]" && rm /tmp/towline-*.whl
RUN useradd --uid 8650 --create-home --home-dir /var/lib/towline towline

USER 8650
ENV TOWLINE_HOME=/var/lib/towline
VOLUME /var/lib/towline
EXPOSE 8650
ENTRYPOINT ["towline", "broker", "--host", "0.0.0.0"]
