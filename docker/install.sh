#!/bin/sh
# Installs the service, at the locked versions, into a folder of its own. Run it in the repository's root.
# Usage: sh docker/install.sh FOLDER [gpu]
set -eu
folder=$1
python3 -m venv "$folder"
"$folder/bin/pip" install --quiet --no-cache-dir --constraint requirements.lock ".${2:+[$2]}"
cp docker/healthcheck.py "$folder/"
chmod -R a+rX,go-w "$folder"
