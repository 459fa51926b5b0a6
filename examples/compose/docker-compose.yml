# A project with one dependency in a container. Yours would have more.
services:
  pricing:
    image: ${PROXY_IMAGE:-nginx:1-alpine}
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro,z"]
    ports: ["127.0.0.1:8400:8400"]
