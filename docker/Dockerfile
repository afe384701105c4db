# Build from the repository's root: docker build -f docker/Dockerfile -t airflow-ferry .
ARG AIRFLOW_VERSION=3.3.2
FROM apache/airflow:${AIRFLOW_VERSION}

ARG MORE_PACKAGES=""

COPY --chown=airflow:root . /tmp/ferry
# Naming Airflow's own version keeps pip from replacing it. A volume that is mounted on data/
# takes that folder's owner.
RUN pip install --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" \
        "/tmp/ferry[postgres,mysql,delta]" ${MORE_PACKAGES} \
    && mkdir -p /opt/airflow/data
