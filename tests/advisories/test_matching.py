"""Which answer one advisory gives for which compiler, build and GPU."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog import CatalogError, advisories_for
from catalog.advisories.knowledge import Knowledge
from catalog.advisories.releases import Releases, number_of
from catalog.client.advisories import knowledge_at_hand
from catalog.schema.advisories import AdvisoryData
from catalog.schema.versions import minor_version
from tests.support.advisories import advisory, knowing

NONE = "none known"


@pytest.mark.parametrize(
    ("keys", "verdicts"),
    [
        ({}, {"12.8.61": NONE, "12.8.93": "affected", "12.8": "possibly", "13.5": "possibly"}),
        (
            {"builds": ("12.8..13.2.1",), "fixed_in": "13.2.2"},
            {"12.6": NONE, "12.9": "affected", "13.2.78": "affected", "13.2": "possibly"},
        ),
        (
            {"builds": ("12.8", "13.1"), "fixed_in": "13.3"},
            {"12.9.86": "possibly", "13.2.86": "possibly", "13.3.33": NONE, "14.0": NONE},
        ),
        (
            {"builds": ("13.0",), "unaffected": ("12.6", "13.2")},
            {"12.4": NONE, "12.8": "possibly", "13.1": "possibly", "13.2": NONE, "13.3": NONE},
        ),
        ({"builds": ("..12.2",), "fixed_in": "12.3"}, {"11.4": "affected", "12.3": NONE}),
        # 12.5.1 may hold 12.5.40, as 12.5.0 does, so only its later build is surely fixed.
        ({"builds": ("12.5.0",), "fixed_in": "12.5.1"}, {"12.5.40": "affected", "12.5.82": NONE}),
        ({"builds": ("12.4..12.5.0",), "unaffected": ("12.5.1",)}, {"12.5.40": "affected"}),
        # The table has no 13.3.9 and no 13.4.0.
        ({"builds": ("13.2..13.3",), "fixed_in": "13.3.9"}, {"13.3.73": "affected", "13.4": NONE}),
        ({"builds": ("13.3",), "fixed_in": "13.4.0"}, {"13.4.59": NONE}),
        ({"builds": ("13.2..13.3",), "unaffected": ("13.3.9",)}, {"13.3.73": "affected"}),
        ({"builds": ("13.2",), "unaffected": ("13.3.9..",)}, {"13.3.73": "possibly"}),
        ({"builds": ("13.3",), "unaffected": ("12.8.7",)}, {"13.0": "possibly", "12.6": NONE}),
        (
            {"builds": ("13.3",), "unaffected": ("12.0..12.8.7",)},
            {"12.6": NONE, "12.8": "possibly"},
        ),
        ({"kind": "crash", "unaffected": ("13.3.9",)}, {"13.0": "possibly", "13.4": NONE}),
        ({"kind": "crash"}, {"12.9": "possibly", "13.0": NONE}),
        ({"condition": "with -G"}, {"12.8.93": "possibly"}),
        ({"withdrawn": "It was the program's fault."}, {"12.8.93": NONE}),
    ],
)
def test_a_build_is_affected_only_where_it_is_listed(keys, verdicts):
    knowledge = knowing(advisory(**keys))
    assert {each: knowledge.about("ptxas", each).verdict for each in verdicts} == verdicts


@pytest.mark.parametrize(
    ("named", "stage", "verdicts"),
    [
        ("ptxas", "ptxas", ["affected", "affected", "possibly"]),
        ("nvcc", "frontend", [NONE, "affected", "possibly"]),
        ("nvcc", "unknown", ["possibly", "affected", "possibly"]),
        ("nvrtc", "unknown", [NONE, NONE, "affected"]),
    ],
)
def test_a_fault_reaches_the_compilers_that_share_its_stage(named, stage, verdicts):
    knowledge = knowing(advisory(compilers=(named,), stage=stage))
    compilers = ("ptxas", "nvcc", "nvrtc")
    assert [knowledge.about(each, "12.8.93").verdict for each in compilers] == verdicts


def test_a_relative_of_the_gpu_is_possibly_affected():
    knowledge = knowing(advisory(architectures=("sm_80",)))
    verdicts = [knowledge.about("ptxas", "12.8.93", gpu).verdict for gpu in ("A100", "A10", "H100")]
    assert verdicts == ["affected", "possibly", NONE]


@pytest.mark.parametrize("version", ["12.8.1", "12.8 Update 1", "V12.8.93", "CUDA 12.8.1"])
@pytest.mark.parametrize("gpu", ["SM_90", "9.0", "H100", "NVIDIA H100 80GB HBM3", "sm_90a"])
def test_each_usual_spelling_gets_the_same_answer(version, gpu):
    expected = advisories_for("ptxas", "12.8.93", arch="sm_90")
    found = advisories_for("ptxas", version, arch=gpu)
    assert [(each.id, each.certainty) for each in found] == [
        (each.id, each.certainty) for each in expected
    ]
    assert {"reconvergence", "hopper-wrong-values"} <= {each.id for each in found}


@pytest.mark.parametrize(
    "question", [("ptaxs", "12.8"), ("ptxas", "twelve"), ("ptxas", "12.8", "sm_900")]
)
def test_a_slip_in_the_question_is_no_all_clear(question):
    with pytest.raises(CatalogError):
        advisories_for(*question)


@pytest.mark.parametrize(
    ("name", "build"),
    [("uneven-matrix-products", "12.8.93"), ("packed-short-comparison", "13.3.73")],
)
def test_a_bundled_fault_whose_source_narrows_it_is_only_possible(name, build):
    (found,) = [each for each in advisories_for("ptxas", build) if each.id == name]
    assert found.certainty == "possibly"


def test_an_answer_says_when_the_data_does_not_know_the_version():
    knowledge = knowing(advisory(fixed_in="12.9"))
    answers = [knowledge.about("ptxas", version) for version in ("13.0.88", "13.0.89", "31.0")]
    assert [answer.is_covered for answer in answers] == [True, False, False]
    assert {(answer.verdict, answer.date) for answer in answers} == {(NONE, "2026-12-01")}


def test_the_better_build_passes_over_a_fix_that_leads_into_another_fault():
    first = advisory(fixed_in="12.9.0")
    second = advisory(id="next", builds=("12.9",), fixed_in="13.0", architectures=("sm_90",))
    knowledge = knowing(first, second)
    assert knowledge.about("ptxas", "12.8.1", "A100").better_build.build == "12.9.41"
    assert knowledge.about("ptxas", "12.8.1", "H100").better_build.build == "13.0.48"


def test_the_better_build_still_has_the_gpu():
    knowledge = knowing(advisory(builds=("12.8..12.9",), fixed_in="13.0"))
    assert knowledge.about("ptxas", "12.8.1", "V100").better_build is None


def test_the_higher_revision_counts_whatever_its_date():
    revised = AdvisoryData(date="2026-01-01", advisories=(advisory(revision=2, withdrawn="No."),))
    later = AdvisoryData(date="2026-06-01", advisories=(advisory(),))
    assert Knowledge([revised, later]).about("ptxas", "12.8.93").verdict == NONE


@pytest.mark.parametrize(("date", "added"), [("2026-05-31", NONE), ("2026-06-01", "possibly")])
def test_a_build_that_only_a_lower_revision_lists_is_possible_unless_that_is_older(date, added):
    revised = advisory(revision=2, fixed_in="12.9", architectures=("sm_90",))
    ours = AdvisoryData(date="2026-06-01", advisories=(revised,))
    theirs = AdvisoryData(date=date, advisories=(advisory(builds=("12.8.93", "13.0.88")),))
    knowledge = Knowledge([ours, theirs])
    assert knowledge.about("ptxas", "13.0.88", "A100").verdict == added
    assert knowledge.about("ptxas", "13.1", "A100").verdict == NONE
    assert knowledge.about("ptxas", "12.8.93", "A100").verdict == NONE
    assert knowledge.about("ptxas", "12.8.93", "H100").verdict == "affected"


@given(
    st.sampled_from(Releases().all_builds("nvcc")),
    st.sampled_from(["ptxas", "nvcc"]),
    st.sampled_from(["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]),
)
def test_a_vaguer_question_never_loses_an_advisory(build, compiler, architecture):
    knowledge = knowledge_at_hand()
    answer = knowledge.about(compiler, build, architecture)
    exact = {each.id for each in answer}
    release = knowledge.releases.release_of(compiler, build)
    for vaguer in [(release, architecture), (minor_version(build), architecture), (build, None)]:
        assert exact <= {each.id for each in knowledge.about(compiler, *vaguer)}
    if answer.better_build:
        assert number_of(answer.better_build.build) > number_of(build)
        better = knowledge.about(compiler, answer.better_build.build, architecture)
        assert answer.better_build.loses
        assert {each.id for each in better}.isdisjoint(answer.better_build.loses)


@pytest.mark.parametrize("date", ["2026-01-01", "2026-12-01"])
@pytest.mark.parametrize(
    "change",
    [
        {"builds": ("13.3.73",)},
        {"withdrawn": "No."},
        {"kind": "slow"},
        {"architectures": ("sm_80",)},
        {"instructions": ("wgmma",)},
        {"control": "opt-level"},
    ],
)
def test_at_equal_revisions_neither_catalog_erases_the_other(date, change):
    ours = AdvisoryData(date="2026-06-01", advisories=(advisory(),))
    theirs = AdvisoryData(date=date, advisories=(advisory(**change),))
    knowledge = Knowledge([ours, theirs])
    (found,) = knowledge.about("ptxas", "12.8.93", "H100")
    assert (found.certainty, found.advisory) == ("affected", advisory())
    if "builds" in change:
        assert knowledge.about("ptxas", "13.3.73").verdict == "affected"
    if "control" in change:
        assert knowledge.against({"opt-level": 1}, {"ptxas": "12.8.93"}, "sm_90")


@pytest.mark.parametrize("version", ["580.65.06", "535.104", 576.02])
def test_a_drivers_version_is_refused(version):
    with pytest.raises(CatalogError, match="a driver's version"):
        knowing(advisory()).about("nvcc", version)
