#!/bin/sh
# The class-unlearning paper's set-up: PathMNIST, ResNet-18, 10 sites, Dirichlet 0.1, 100 rounds.
#
# We have not run this on PathMNIST, and claim no result on it. Settings that are not named here
# are unfed's defaults. It trains ResNet-18 ten times, once and then a retrain for each of the
# nine classes, so it wants a GPU.
set -eu
work=${1:-pathmnist}

unfed data get pathmnist --out "$work"
unfed split "$work/pathmnist.npz" --out "$work/sites" --sites 10 --by dirichlet --alpha 0.1

set --
for file in "$work"/sites/site-*.npz; do
    set -- "$@" --site "$(basename "$file" .npz)=$file"
done
unfed init "$work" "$@" --test "$work/sites/test.npz" \
    --set model.kind=resnet18 --set training.strategy=fedavg --set training.rounds=100 \
    --set data.classes=adipose,background,debris,lymphocytes,mucus,muscle,mucosa,stroma,adenocarcinoma
unfed train "$work"

unfed compare "$work" --each-class --json \
    --methods shapley-paper,shapley,finetune,tfidf,de-un,salun,retrain >"$work/each-class.json"
unfed report "$work" --comparison "$work/each-class.json"
