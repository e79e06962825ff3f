#!/bin/sh
# Installs the programs that the tests use, or reports which tests will be skipped without them.
set -eu

# Debian has no package of the RTSP server, so it comes from conda-forge.
if ! command -v mediamtx >/dev/null && [ ! -x .venv/mediamtx/bin/mediamtx ]; then
    micromamba create --quiet --yes --prefix "$PWD/.venv/mediamtx" --channel conda-forge mediamtx >/dev/null ||
        echo "mediamtx is needed for the test of RTSP, which will be skipped; micromamba did not install it"
fi

missing=""
require_package() {
    if ! dpkg-query --show --showformat '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'; then
        missing="$missing $1"
        echo "$1 is needed for $2"
    fi
}
require_package libusb-1.0-0 "the tests of the RealSense SDK"
require_package systemd "the checks of the service units"
require_package mosquitto "the tests of the MQTT bridge"
require_package openssl "the tests of TLS"
require_package chromium "the browser tests"
require_package nats-server "the tests of the fleet"
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    cause="there is no apt-get"
elif [ "$(id -u)" = 0 ] || { sudo="sudo -n" && $sudo true 2>/dev/null; }; then
    cause="apt-get failed"
    # shellcheck disable=SC2086
    ${sudo:-} apt-get update -qq &&
        ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null &&
        exit 0
else
    cause="installing needs root"
fi
echo "Not installed, because $cause:$missing. The tests that lack them will be skipped."
[ -z "${CI:-}" ]
