ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}
WORKDIR /app
COPY scraper.py example_site.py ./
ENV PYTHONUNBUFFERED=1
# Not the proxy's user.
USER 10001:10001
CMD ["python3", "scraper.py"]
