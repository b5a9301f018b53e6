"""The default test of DIF, which holds its size whether mastery is discrete or a matter of degree.

`method` runs it, in these steps:

1. `comparisons` says who is compared with whom on each item.
2. `classes` and `factors` are two models of proficiency, and `matcher` blends their predictions.
3. `covariates` regresses group on proficiency, which gives the propensity score.
4. `score_test` tests what an item's answer adds to that regression, from the sums of `totals` and by the tails of
   `distribution`. `estimation` says how much it adds.
5. `purification` chooses the anchors, and `discrete` adds what the classes allow if mastery is discrete.
6. `effects` says how large each item's DIF is.

*Impact* is a true difference between the groups in proficiency, as opposed to DIF.

The constants of these modules were chosen on simulated and real answers. docs/findings/dif_worlds.md has the error
rates and the power that they give together. No finding varies them one at a time, so the comment beside each says
what it trades off.
"""
