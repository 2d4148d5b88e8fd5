FROM python:3.13.15-slim-trixie

WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY stream_bayes stream_bayes
RUN python -m pip install --no-cache-dir --constraint constraints.txt ".[postgres]"

# A store named by a relative path goes here, so this is where to mount a volume.
RUN useradd --uid 10001 --user-group --home-dir /data --create-home stream-bayes
WORKDIR /data
USER 10001:10001

EXPOSE 8420
ENTRYPOINT ["stream-bayes"]
CMD ["--help"]
