# A base for MPI tasks. Across nodes the site's launcher starts the ranks, so choose the site's own family of MPI:
#
#   podman build -t mpi --build-arg MPI=openmpi -f Containerfile .
ARG BASE=debian:12-slim
FROM $BASE

# mpich or openmpi
ARG MPI=mpich
RUN case $MPI in mpich) launcher=mpich ;; openmpi) launcher=openmpi-bin ;; *) exit 1 ;; esac \
    && apt-get update \
    && apt-get install -y --no-install-recommends $launcher lib$MPI-dev gcc libc6-dev make python3-pip \
    && rm -rf /var/lib/apt/lists/*
# This build of mpi4py loads whichever MPI is installed.
RUN pip install --no-cache-dir --break-system-packages 'mpi4py>=4.1'
