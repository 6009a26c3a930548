"""The erasure methods, one to a file."""

from unfed.erasure.methods import (
    counterweight,
    de_un,
    drop_output,
    federaser,
    finetune,
    llmu_c,
    negate,
    refit,
    retrain,
    salun,
    shapley,
    shapley_paper,
    ssd,
    standby,
    subtract,
    tfidf,
)

METHODS = {
    method.name: method
    for method in (
        standby.METHOD,
        refit.METHOD,
        retrain.METHOD,
        finetune.METHOD,
        negate.METHOD,
        counterweight.METHOD,
        llmu_c.METHOD,
        subtract.FEDMASK,
        subtract.METHOD,
        federaser.METHOD,
        shapley.METHOD,
        shapley_paper.METHOD,
        shapley_paper.PRUNING_ALONE,
        tfidf.METHOD,
        de_un.METHOD,
        salun.METHOD,
        ssd.METHOD,
        drop_output.METHOD,
    )
}
