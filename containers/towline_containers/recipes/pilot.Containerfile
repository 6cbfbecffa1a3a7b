# A Towline pilot. Its tasks run in this container, so add what they need. Build it in a folder that holds
# Towline's wheel:
#
#   podman build -t towline-pilot -f Containerfile .
#   podman run --rm -e TOWLINE_URL -e TOWLINE_TOKEN -e TOWLINE_PIN towline-pilot --cpus 4
ARG BASE=python:3.12-slim
FROM $BASE

COPY towline-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/towline-*.whl && rm /tmp/towline-*.whl
RUN useradd --uid 8650 --create-home towline

USER 8650
ENTRYPOINT ["towline", "pilot"]
