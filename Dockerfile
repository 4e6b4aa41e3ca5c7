# One image for every service and the CLI. See docs/deploy.md.
ARG BASE_IMAGE=docker.io/library/node:22-bookworm-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY . .
# One step, so that the tools never reach a layer. The linters are half of their weight, and no build needs them.
# npm 10 would run `prepare` when it packs, whatever it is told.
RUN npm pkg delete scripts.prepare devDependencies.@biomejs/biome \
      devDependencies.@bufbuild/buf devDependencies.@bufbuild/protoc-gen-es \
      devDependencies.playwright-core devDependencies.testcontainers devDependencies.vitest \
 && npm ci --ignore-scripts --no-audit --no-fund \
 && npm run build \
 && npm prune --omit=dev --ignore-scripts --no-audit --no-fund \
 && mkdir /opt/berth \
 && tar --extract --gzip --strip-components=1 --directory /opt/berth --file "$(npm pack --ignore-scripts --silent)" \
 && mv node_modules /opt/berth/

FROM ${BASE_IMAGE}
# git takes pushes, iptables gives containers the names of Services, and restic, rsync and xfsprogs serve volumes.
# Empty, for a base that has what it needs.
ARG PACKAGES="ca-certificates git iptables restic rsync xfsprogs"
RUN if [ -n "${PACKAGES}" ]; then \
      apt-get update && apt-get install --yes --no-install-recommends ${PACKAGES} && rm -rf /var/lib/apt/lists/*; \
    fi \
 && ln -s /opt/berth/bin/berth.js /usr/local/bin/berth \
 # A new volume takes its owner from the folder that it covers.
 && install --directory --owner 1000 --group 1000 --mode 700 /var/lib/berth /etc/berth
COPY --from=build /opt/berth /opt/berth
ENV BERTH_HOME=/var/lib/berth
WORKDIR /var/lib/berth
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
ENTRYPOINT ["berth"]
CMD ["--help"]
