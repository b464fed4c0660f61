# PostgreSQL with streams, preloaded, and created in the first database.  The image
# also has pg_streams, which runs when it is given as the command.
#
#   docker build --build-arg PG_MAJOR=17 -t postgres-streams .
#   docker run -e POSTGRES_PASSWORD=secret -p 127.0.0.1:5432:5432 postgres-streams
ARG PG_MAJOR=18

FROM postgres:$PG_MAJOR AS build
RUN apt-get update && \
    apt-get satisfy -y --no-install-recommends build-essential "postgresql-server-dev-$PG_MAJOR" \
        pkgconf libpq-dev libevent-dev libjansson-dev libyajl-dev libcjose-dev libunistring-dev \
        'libllhttp-dev | node-llhttp'
WORKDIR /streams
COPY Makefile streams.control ./
COPY sql sql
COPY src src
RUN make -j"$(nproc)" with_llvm=no install DESTDIR=/staged
COPY server server
COPY debian/control debian/
RUN make -C server -j"$(nproc)" install DESTDIR=/staged
# The packages of the libraries have other names in each Debian release.
RUN dpkg-shlibdeps -Tdepends server/pg_streams && cut -d= -f2- depends >/staged/depends

FROM postgres:$PG_MAJOR
COPY --from=build /staged/depends /tmp/
RUN apt-get update && apt-get satisfy -y --no-install-recommends "$(cat /tmp/depends)" && \
    rm -rf /tmp/depends /var/lib/apt/lists/*
COPY --from=build /staged/usr /usr
# initdb copies the sample, so the setting also holds when a command is given.
RUN echo "shared_preload_libraries = 'streams'" >>/usr/share/postgresql/postgresql.conf.sample && \
    echo 'CREATE EXTENSION streams;' >/docker-entrypoint-initdb.d/10-streams.sql
