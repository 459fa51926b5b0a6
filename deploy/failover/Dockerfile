# One image for Postgres under Patroni, for etcd and for HAProxy, from Debian's packages.
ARG RUNTIME_IMAGE=debian:12-slim
FROM $RUNTIME_IMAGE

# Patroni makes the cluster, so the package must not.
RUN mkdir -p /etc/postgresql-common \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.conf \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o Dpkg::Options::=--force-confold \
        etcd-server haproxy patroni postgresql-15 python3-etcd >/dev/null \
    && rm -rf /var/lib/apt/lists/*

COPY patroni.yml haproxy.cfg /etc/gmap/
RUN chmod a+r /etc/gmap/*
ENV PATRONICTL_CONFIG_FILE=/etc/gmap/patroni.yml
USER postgres
