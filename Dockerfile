FROM node:24-bookworm AS build
WORKDIR /app
COPY . .
RUN npm ci && npm prune --omit=dev --ignore-scripts

FROM node:24-bookworm-slim
ENV NODE_ENV=production ERRAND_HOST=0.0.0.0
COPY --from=build /app/package.json /app/
COPY --from=build /app/node_modules /app/node_modules
COPY --from=build /app/dist /app/dist
RUN chmod +x /app/dist/cli/main.js && ln -s /app/dist/cli/main.js /usr/local/bin/errand \
  && mkdir -p /srv/.errand && chown node /srv/.errand
USER node
# errand.yaml and skills/ are looked for here, and SQLite keeps its files in .errand/.
WORKDIR /srv
VOLUME /srv/.errand
EXPOSE 4280
HEALTHCHECK --interval=5s --start-period=10s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:4280/readyz').then(({ ok }) => process.exit(ok ? 0 : 1))"]
ENTRYPOINT ["errand"]
CMD ["serve"]
