import jax
import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

import jaxclass as jc


def make(y, **extra):
    return jc.data(np.zeros((len(y), 1)), y, **extra)


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_even_and_stratified(seed):
    random = np.random.default_rng(seed)
    y, count = random.choice(3, random.integers(40, 200), p=[0.7, 0.2, 0.1]), random.integers(2, 9)
    ids = np.asarray(jc.kfold(make(y), count, seed).ids[0])
    for rows in (y >= 0, y == 0, y == 1, y == 2):
        assert np.ptp(np.bincount(ids[rows], minlength=count)) <= 1


@pytest.mark.parametrize("seed", range(10))
def test_no_group_is_on_both_sides(seed):
    random = np.random.default_rng(seed)
    groups, y = random.integers(0, 12, 100), random.integers(0, 2, 100)
    folds = jc.kfold(make(y, groups=groups), 3, seed, repeats=2)
    for fold in range(6):
        held_out, training = (set(groups[side(fold)]) for side in (folds.held_out, folds.training))
        assert len(held_out) == 4
        assert not held_out & training


def test_groups_of_one_label_are_stratified():
    groups = np.arange(60) // 5
    y = (groups < 3).astype(int)
    for seed in range(5):
        ids = np.asarray(jc.kfold(make(y, groups=groups), 3, seed).ids[0])
        assert np.bincount(ids[y == 1]).tolist() == [5, 5, 5]


def test_the_seed_decides_and_repeats_differ():
    data = make(np.arange(50) % 2)
    first, again, other = (np.asarray(jc.kfold(data, 5, seed, repeats=2).ids) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).mean() > 0.5
    assert (first[0] != first[1] - 5).mean() > 0.5


def test_two_rows_share_a_fold_as_often_as_chance_has_it():
    data = make(np.arange(40) // 20)
    ids = np.asarray(jc.kfold(data, 4, repeats=600).ids)
    together = (ids[:, :1] == ids[:, 1:20]).mean(0)
    np.testing.assert_allclose(together, 4 / 19, atol=0.06)


@pytest.mark.parametrize("groups", [None, np.arange(30) // 3, np.arange(30) % 10])
def test_jit_deals_the_same_folds(groups):
    data = make(np.arange(30) % 2, groups=groups)
    compiled = jax.jit(lambda data, seed: jc.kfold(data, 3, seed))(data, 7)
    np.testing.assert_array_equal(compiled.ids, jc.kfold(data, 3, 7).ids)


def test_rows_of_weight_0_do_not_move_the_others():
    y, weights = np.arange(40) % 2, np.arange(40) < 30
    padded, plain = jc.kfold(make(y, weights=weights), 4), jc.kfold(make(y[:30]), 4)
    np.testing.assert_array_equal(padded.ids[0, :30], plain.ids[0])


@pytest.mark.parametrize(
    ("count", "seed", "message"),
    [(1, 0, "at least 2"), (2.5, 0, "whole"), (7, 0, "there are 6"), (2, -1, "seed"), (2, None, "seed")],
)
def test_bad_arguments(count, seed, message):
    with pytest.raises(ValueError, match=message):
        jc.kfold(make(np.arange(6) % 2), count, seed)


@pytest.mark.parametrize("seed", range(10))
def test_groups_of_opposite_mixes_are_paired(seed):
    groups = np.arange(200) // 20
    y = (np.arange(200) % 20 < np.where(groups < 5, 2, 18)).astype(int)
    ids = np.asarray(jc.kfold(make(y, groups=groups), 5, seed).ids[0])
    assert np.bincount(ids, y).tolist() == [20] * 5
    assert np.bincount(ids).tolist() == [40] * 5


def test_mixed_groups_are_spread_as_well_as_by_scikit_learn():
    def unevenness(ids, y):
        counts = np.bincount(3 * ids + y, minlength=15).reshape(5, 3)
        return np.std(counts / counts.sum(0), 0).mean()

    ours = []
    theirs = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        groups = np.arange(20).repeat(random.integers(3, 40, 20))
        y = random.multinomial(1, random.dirichlet([0.5] * 3, 20)[groups]).argmax(1)
        ours.append(unevenness(np.asarray(jc.kfold(make(y, groups=groups), 5, seed).ids[0]), y))
        ids = np.zeros_like(y)
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(y, y, groups)):
            ids[rows] = fold
        theirs.append(unevenness(ids, y))
    assert np.mean(ours) < 1.25 * np.mean(theirs)
