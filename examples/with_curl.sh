#!/usr/bin/env bash
# Designs a shim and fits a T1rho map with nothing but curl. Leaves shim.txt and t1rho.zip.
#
#   with_curl.sh http://localhost:8000 maps.npz knee.nii.gz 1,10,30,60
set -euo pipefail
url=$1 maps=$2 images=$3 tsl_ms=$4

# post JOB OUTPUT [curl's options]
post() {
    local job=$1 output=$2 reply
    shift 2
    reply=$(mktemp "$output.XXXXXX")
    # No proxy sees the scan, the key stays out of the process list, and a full service is tried again.
    if curl --silent --show-error --fail-with-body --noproxy '*' --retry 5 \
        --header @<(printf 'Authorization: Bearer %s\n' "${SCANSIDE_API_KEY:-}") \
        --output "$reply" "$@" "$url/v1/$job"; then
        mv "$reply" "$output"
    else
        cat "$reply" >&2 # Its "detail" names the cause and the remedy.
        rm "$reply"
        return 1
    fi
}

# Files come on standard input, because curl gives commas and semicolons in a name a meaning.
post shim shim.txt --form b1=@- --form mode=slice --form format=text < "$maps"
post t1rho t1rho.zip --form images=@- --form-string "tsl_ms=$tsl_ms" --form format=nifti < "$images"
