#!/bin/sh
# Packs the command line and the built functions with a template that deploys them as they are. Prints the archive's path.
# Usage: archive.sh DROVER BUILT ARCHITECTURE, where BUILT holds functions/<name>/bootstrap and layers/helm/bin.
set -eu
drover=$1 built=$2 architecture=$3
source=$(dirname "$0")/..

name=$("$drover" --version | tr ' ' -)-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/$name"
cp "$drover" "$stage/$name/drover"
cp -R "$built/functions" "$built/layers" "$stage/$name"
for file in LICENSE docs examples loop.asl.json samconfig.toml; do
    cp -R "$source/$file" "$stage/$name"
done

# Nothing is left to build, and the functions run on one architecture only.
sed -e '/BuildMethod:/d' \
    -e "s/Default: x86_64/Default: $architecture/" \
    -e "s/AllowedValues: \[x86_64, arm64\]/AllowedValues: [$architecture]/" \
    "$source/template.yaml" > "$stage/$name/template.yaml"

tar -czf "$built/$name.tar.gz" -C "$stage" "$name"
echo "$built/$name.tar.gz"
