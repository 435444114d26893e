#!/bin/sh
# Usage: stand_in_base.sh NAME. As root, with debootstrap and buildah.
# Makes a stand-in for python:3.11-slim from Debian's packages, for a machine with no registry.
set -eu
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")

debootstrap --variant=minbase --include=ca-certificates,python3-venv bookworm "$root" >/dev/null
rm "$root"/var/cache/apt/archives/*.deb
chroot "$root" python3 -m venv /usr/local

# It trusts the authorities that this machine trusts, and reaches the model hub in the same way.
authorities=/etc/ssl/certs/ca-certificates.crt
cp $authorities "$root$authorities"
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    --env PIP_CERT=$authorities --env SSL_CERT_FILE=$authorities "$container"
for name in HF_HUB_DISABLE_XET HF_HUB_DOWNLOAD_TIMEOUT HF_HUB_ETAG_TIMEOUT; do
    if value=$(printenv $name); then buildah config --env "$name=$value" "$container"; fi
done
buildah commit --quiet "$container" "$1"
