#!/usr/bin/env bash
# Train with the defaults and score the test split, on data of other formats and languages.
#
#     DUALFT_DATA=DIRECTORY benchmarks/other_data.sh OUTPUT_DIRECTORY [rasa] [massive] [de] [zh]
#
# DIRECTORY contains rasa/financial-demo/, massive/en-US.jsonl and xsid/{de,zh}.{valid,test}.conll.
set -euo pipefail
output_directory=$1
shift
mkdir -p "$output_directory"
for dataset in ${*:-rasa massive de zh}; do
  case $dataset in
    rasa) data_flags=(--data "$DUALFT_DATA/rasa/financial-demo") ;;
    massive)
      python -c 'import random, sys; print(*random.Random(0).sample(list(sys.stdin), 3000), sep="", end="")' \
        <"$DUALFT_DATA/massive/en-US.jsonl" >"$output_directory/massive.jsonl"
      data_flags=(--data "$output_directory/massive.jsonl")
      ;;
    *) data_flags=(--data "$DUALFT_DATA/xsid/$dataset.valid.conll" --data "$DUALFT_DATA/xsid/$dataset.test.conll") ;;
  esac
  dualft train "${data_flags[@]}" --output_dir "$output_directory/$dataset"
  dualft evaluate "$output_directory/$dataset" "${data_flags[@]}" --output_dir "$output_directory/$dataset-report"
done
