# ledger:   the chaincode and the admin app, without TensorFlow
# prepare:  the same with Fabric's programs, which make the certificates and the channel
# learning: miners and aggregators
# gpu:      the same with CUDA's libraries

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
ENV HOME=/tmp PYTHONUNBUFFERED=1
COPY requirements/ledger.txt /requirements/
RUN python -m pip install -r /requirements/ledger.txt

FROM base AS wheel
COPY . /source
RUN python -m pip wheel --no-deps --wheel-dir /wheel /source \
 && python -m pip install --no-deps --prefix /package --ignore-installed /wheel/*.whl

FROM base AS ledger
COPY --from=wheel /package /usr/local
WORKDIR /node
USER 10001:10001

FROM ledger AS prepare
USER root
ENV XDG_CACHE_HOME=/opt
RUN python -c "from pocl_network.fabric.programs import install; install()"
USER 10001:10001

FROM base AS tensorflow
COPY requirements/learning.txt /requirements/
RUN python -m pip install -r /requirements/ledger.txt -r /requirements/learning.txt

FROM tensorflow AS learning
COPY --from=wheel /package /usr/local
# Large models pass through temporary files, and /tmp lies in memory and is lost at a restart.
ENV TMPDIR=/node
WORKDIR /node
USER 10001:10001

FROM tensorflow AS gpu
RUN python -m pip install -r /requirements/ledger.txt -r /requirements/learning.txt "tensorflow[and-cuda]"
ENV TF_FORCE_GPU_ALLOW_GROWTH=true TMPDIR=/node
COPY --from=wheel /package /usr/local
WORKDIR /node
USER 10001:10001
