FROM python:3.14-slim AS build
WORKDIR /src
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir "uv>=0.14,<0.15"
ENV UV_PROJECT_ENVIRONMENT=/opt/umapcli UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --frozen --no-dev --no-install-project --python python
COPY README.md LICENSE ./
COPY man man
COPY umapcli umapcli
RUN /opt/uv/bin/uv sync --frozen --no-dev --no-editable --python python
# openTSNE has wheels for x86 only, and this image has no C compiler.
RUN if [ "$(uname -m)" = x86_64 ]; then /opt/uv/bin/uv sync --frozen --no-dev --extra tsne --no-editable --python python; fi
# Portable kernels serve any x86 CPU with AVX2. Run with UMAPCLI_PORTABLE=0 to compile faster ones for the host.
RUN UMAPCLI_PORTABLE=1 UMAPCLI_CACHE_DIR=/opt/umapcli/cache /opt/umapcli/bin/umapcli warmup

FROM python:3.14-slim
# Nextflow runs each task through bash, and measures it with ps.
RUN apt-get update && apt-get install -y --no-install-recommends bash procps && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 umapcli
COPY --from=build /opt/umapcli /opt/umapcli
ENV PATH=/opt/umapcli/bin:$PATH UMAPCLI_PORTABLE=1 UMAPCLI_CACHE_DIR=/opt/umapcli/cache
USER umapcli
WORKDIR /home/umapcli
CMD ["umapcli", "--help"]
