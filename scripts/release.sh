#!/usr/bin/env bash
# Makes the files of a release: `bash scripts/release.sh vVERSION FOLDER`. Needs Python and Node.js.
set -euo pipefail

tag=${1:?Give the tag, such as v1.2.3.}
version=${tag#v}
mkdir -p "${2:?Give the folder to write.}"
out=$(cd "$2" && pwd)
cd "$(dirname "$0")/.."

python_version=$(python3 -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')
npm_version=$(node -p 'require("./package.json").version')
if [[ $python_version != "$version" || $npm_version != "$version" ]]; then
  echo "The tag is $tag, but pyproject.toml says $python_version and package.json $npm_version." >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python3 -m venv "$work/venv"
python=$work/venv/bin/python

"$python" -m pip wheel --no-deps --wheel-dir "$out" .
RWKV_WEB_PYTHON=$python npm pack --pack-destination "$out"

# The site comes from the wheel, which shows that the wheel installs and works.
"$python" -m pip install "$out/rwkv_web-$version-py3-none-any.whl"
site=rwkv-web-site-$version
"$python" -m rwkv_web build "$work/$site"
"$python" -m zipfile --create "$out/$site.zip" "$work/$site"
