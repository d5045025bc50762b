"""The shipped network, as it is served."""

import numpy as np
import pytest
import torch

from scanside import design_shim
from scanside.runtime.cards import SHIPPED_MODELS, read_card
from scanside.shim.network.inputs import graph_inputs, sample_regions
from scanside.shim.network.proposer import ANY_COIL, proposer
from scanside_train.shim.assessment import score
from scanside_train.shim.simulator.cohorts import varied_cohort
from scanside_train.shim.staged_training import shipped_network
from tests.measured import b1_set

REGIONS = [[25], [31], [20, 33], list(range(15, 40))]


@pytest.fixture(scope="module")
def subjects():
    """One head in four coils, from a seed that the shipped model never saw."""
    return list(varied_cohort(1, seed=101, device=torch.device("cpu"), cells=400))


@pytest.fixture(scope="module")
def head(subjects):
    return subjects[0]


def covs(b1, mask, baseline, regions=REGIONS, **options):
    """`(regions, proposals)`"""
    proposals = proposer(b1.shape[-1]).propose(b1, mask, regions, baseline, **options)
    np.testing.assert_allclose(np.linalg.norm(proposals, axis=-1), 1)
    fields = [
        np.abs(np.nan_to_num(b1[:, :, region][mask[:, :, region]]) @ weights.T)
        for region, weights in zip(regions, proposals, strict=True)
    ]
    return np.array([field.std(0) / field.mean(0) for field in fields])


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_scale_channel_order_and_phases_change_nothing(head, scale):
    rng = np.random.default_rng(0)
    order, cables = rng.permutation(8), np.exp(2j * np.pi * rng.random(8))
    voxel_phases = np.exp(2j * np.pi * rng.random((*head.mask.shape, 1)))
    changed = (head.b1 * voxel_phases * cables * scale)[..., order].astype(np.complex64)
    actual = covs(changed, head.mask, (head.baseline / cables)[order])
    np.testing.assert_allclose(actual, covs(head.b1, head.mask, head.baseline), rtol=1e-3)


def test_a_region_does_not_depend_on_the_others(head):
    alone = [covs(head.b1, head.mask, head.baseline, [region])[0] for region in REGIONS]
    np.testing.assert_allclose(alone, covs(head.b1, head.mask, head.baseline), rtol=1e-3)


def test_it_comes_within_a_tenth_of_mls_on_an_unseen_head_with_fewer_nulls(subjects):
    network, mls = (score(subjects[:3], method=method)[0] for method in ("cnn", "mls"))
    assert score(subjects[:3], method="cnn", objective="cov")[0].cov < 1.1 * mls.cov
    assert network.null_rate < mls.null_rate


@pytest.mark.parametrize("channels", [2, 3, 24, 64])
def test_it_serves_any_channel_count_even_of_dependent_channels(subjects, channels):
    subject, rng = subjects[2], np.random.default_rng(channels)
    mixing = rng.normal(size=(16, channels)) + 1j * rng.normal(size=(16, channels))
    b1 = subject.b1 @ mixing
    baseline = np.linalg.pinv(mixing) @ subject.baseline
    before = [np.abs(b1[:, :, region][subject.mask[:, :, region]] @ baseline) for region in REGIONS]
    gain = covs(b1, subject.mask, baseline).min(1) / [field.std() / field.mean() for field in before]
    assert gain.mean() < (1 if channels < 8 else 0.7)


def test_a_tighter_power_limit_gives_cheaper_proposals(head):
    def power(limit):
        proposals = proposer(8).propose(head.b1, head.mask, [[25]], head.baseline, limit)[0]
        voxels = head.b1[:, :, 25][head.mask[:, :, 25]]
        return np.median((np.abs(voxels @ head.baseline).mean() / np.abs(voxels @ proposals.T).mean(0)) ** 2)

    assert power(1.2) < 1.35 < power(np.inf)


def test_it_designs_without_a_channel_that_is_off_or_has_no_field(head):
    used = np.arange(8) != 2
    proposals = proposer(8).propose(head.b1, head.mask, REGIONS, head.baseline, used=used)
    assert np.abs(proposals[..., 2]).max() < 1e-3
    missing = np.where(used, head.b1, np.nan)
    np.testing.assert_allclose(
        covs(missing, head.mask, head.baseline * used),
        covs(head.b1[..., used], head.mask, head.baseline[used]),
        rtol=1e-3,
    )


@pytest.mark.parametrize("voxels", [1, 3, 40])
def test_a_few_scattered_voxels_give_finite_proposals(head, voxels):
    mask = np.zeros_like(head.mask)
    inside = np.argwhere(head.mask[:, :, 25])
    mask[(*np.random.default_rng(0).permutation(inside)[:voxels].T, 25)] = True
    proposals = proposer(8).propose(head.b1, mask, [[24, 25]], head.baseline)
    np.testing.assert_allclose(np.linalg.norm(proposals, axis=-1), 1)


def test_the_weights_kept_for_fine_tuning_are_those_of_the_served_graph(head):
    inputs, mode_weights = graph_inputs(
        sample_regions(head.b1, head.mask, REGIONS, head.baseline), head.baseline, 2
    )
    amplitudes = shipped_network()(**{name: torch.tensor(values) for name, values in inputs.items()})
    weights = torch.complex(*amplitudes.chunk(2, -1)).detach().numpy() @ mode_weights
    served = proposer(8).propose(head.b1, head.mask, REGIONS, head.baseline)
    np.testing.assert_allclose(weights / np.linalg.norm(weights, axis=-1, keepdims=True), served, atol=1e-3)


def test_the_card_shows_training_on_simulation_that_helped():
    card = read_card(SHIPPED_MODELS / ANY_COIL)
    assert "simulated" in card.data
    assert "--data" not in card.command
    assert card.error["cov_cnn"] < card.error["cov_untrained"] < card.error["cov_baseline"]


@pytest.mark.parametrize(
    ("name", "mode", "baseline", "reference"),
    [
        ("head-7t", "slice", 0.215, 0.155),
        ("head-7t", "volume", 0.312, 0.236),
        ("head-7t-slice", "volume", 0.442, 0.146),
    ],
)
def test_it_closes_most_of_the_gap_on_measured_heads(measured, name, mode, baseline, reference):
    b1, mask, _ = b1_set(name)
    cables = 1e-7 * np.exp(2j * np.pi * np.random.default_rng(0).random(8))
    plain, shifted = (design_shim(maps, mask, method="cnn", mode=mode).shims for maps in (b1, b1 * cables))
    cov = np.mean([shim.metrics.cov for shim in plain])
    assert cov < baseline - 0.6 * (baseline - reference)
    assert np.mean([shim.metrics.cov for shim in shifted]) == pytest.approx(cov, rel=1e-3)
    assert all(shim.metrics.cov <= shim.baseline.cov + 1e-12 for shim in plain)
