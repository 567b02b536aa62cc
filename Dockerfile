# An image of the binary, the few libraries that it links, and the root certificates. It has no shell.
#
#   docker build --tag pillion .
#   docker build --tag pillion --build-arg FEATURES='--features servicebus,keyvault' .

FROM rust:1.95-bookworm AS build
ARG FEATURES=--all-features
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package pillion $FEATURES && scripts/image-root target/release/pillion /image

FROM scratch
COPY --from=build /image /
WORKDIR /
USER 65532:65532
# No entry point, as Dapr's Compose files and charts give `./daprd` or `/daprd` as the command.
CMD ["/pillion", "--help"]
