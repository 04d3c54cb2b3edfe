# From the top of the repository: docker build --file deploy/Dockerfile --tag kube-extender:0.1.0 .

FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY deploy/requirements.txt .
RUN python -m venv --without-pip /opt/kube-extender \
 && pip --python /opt/kube-extender install --no-deps --only-binary :all: --requirement requirements.txt
COPY pyproject.toml README.md setup.cfg ./
COPY extender extender
RUN pip --python /opt/kube-extender install --no-deps . \
 && pip --python /opt/kube-extender check

FROM python:3.11-slim-bookworm
COPY --from=build /opt/kube-extender /opt/kube-extender
RUN install --directory --owner 65532 --group 65532 /var/lib/kube-extender
ENV PATH=/opt/kube-extender/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
WORKDIR /var/lib/kube-extender
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["kube-extender"]
CMD ["--help"]
