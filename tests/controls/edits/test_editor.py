import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalog import CatalogError, PtxasSearchSpace
from catalog.code import ptx
from catalog.code.editing import edited_text
from catalog.code.ptx.arguments import accessed_parameters
from catalog.compilers import ptxas
from catalog.controls.candidate import Axis, Candidate, Setting
from catalog.controls.conflicts import Conflicts
from catalog.controls.registry import definitions
from catalog.controls.rendering import edit_kernels
from tests.support.edits import body_text

MODULE = """// .entry chosen( { ld.global.f32 in a comment
.version 8.0
.target sm_90
.address_size 64
.file 1 "dir/{ .entry odd.cu"
.func (.param .b32 out) helper(.param .b64 p);
.visible .entry chosen_too(.param .u64 p) .maxnreg 40
{ .reg .b64 %a; .reg .b32 %v;
  ld.param.u64 %a, [p]; ld.global.b32 %v, [%a]; st.global.b32 [%a+4], %v; }
.visible .entry chosen(
    .param .u64 .ptr .global .align 1 in, /* ) { */
    .param .align 8 .b8 pair[16],
    .param .u32 n
)
.maxntid 512, 2, 1 // .maxnreg 7
.minnctapersm 2
{
    .reg .pred %p; .reg .b32 %r<9>; .reg .b64 %rd<6>;
    .loc 1 3 0
    ld.param.u64 %rd1, [in];
    ld.param.u64 %rd2, [pair+8];
    ld.param.u32 %r0, [n];
    setp.gt.s32 %p, %r0, 0;
    mad.wide.s32 %rd3, %r0, 4, %rd1;
    cvta.to.global.u64 %rd4, %rd2;
    // begin inline asm
    { mov.u32 %r1, 0x0; @%p ld.global.b32 { %r1 }, [ %rd3 + 0 ]; }
    ld.global.nc.v2.b32 {%r2, %r3}, [%rd4];
    ld.global.cg.b32 %r4, [%rd3+8];
    ld.global.L1::evict_last.L2::64B.b32 %r5, [%rd3+12];
    ld.volatile.global.b32 %r6, [%rd3];
    ld.acquire.gpu.global.b32 %r7, [%rd3];
    atom.global.add.u32 %r8, [%rd4], %r1;
    st.release.gpu.global.b32 [%rd4], %r2;
    st.global.wt.b32 [%rd4+4], %r4;
    st.global.b32 [%rd4+8], %r5;
    ret;
}
.func (.param .b32 out) helper(.param .b64 p) { ret; }
"""
UNTOUCHABLE = re.compile(r"(?m)^.*(volatile|acquire|release|atom\.|ld\.param|\.wt\.|//).*$")


def edit(controls, text=MODULE, block=128):
    module = ptx.parse(text)
    return edited_text(
        module, edit_kernels(controls, [module.entry("chosen")], "sm_90", block), "9.3"
    )


def changed_accesses(controls):
    return re.findall(
        r"\b(?:ld|st)\.\S+", "\n".join(set(edit(controls).splitlines()) - set(MODULE.splitlines()))
    )


@st.composite
def candidates(draw):
    space = PtxasSearchSpace().load()
    moves = [
        Setting(Axis("control", control.name + pointer), value)
        for control in space.controls
        for value in control.values
        for pointer in (["", "@0", "@1"] if definitions()[control.name].takes("0", value) else [""])
        if control.stage == "ptx" and definitions()[control.name].may_be_drawn
    ]
    drawn = draw(st.lists(st.sampled_from(moves), max_size=6))
    return Conflicts(space).combine(Candidate(), *drawn).controls


def test_the_module_is_read_past_comments_strings_and_declarations():
    module = ptx.parse(MODULE)
    entry = module.entry("chosen")
    assert list(module.entries) == ["chosen_too", "chosen"]
    assert [parameter.size for parameter in entry.parameters] == [8, 16, 4]
    assert (entry.block_bound, entry.directive("maxnreg")) == (1024, None)
    assert (accessed_parameters(entry, "ld"), accessed_parameters(entry, "st")) == ([0, 1], [1])


def test_nothing_chosen_changes_nothing():
    assert edit({}) == MODULE


def test_directives_are_replaced_and_never_piled_up():
    entry = ptx.parse(edit({"ptx.minnctapersm": 3}, edit({"ptx.maxnreg": 96}))).entry("chosen")
    assert [each[:2] for each in entry.directives] == [("maxntid", 128), ("minnctapersm", 3)]


def test_a_required_block_shape_stays():
    entry = ptx.parse(
        edit({"ptx.minnctapersm": 3}, MODULE.replace(".maxntid 512, 2, 1", ".reqntid 128"))
    ).entry("chosen")
    assert [each.name for each in entry.directives] == ["reqntid", "minnctapersm"]


def test_launch_bounds_need_a_block_size():
    with pytest.raises(CatalogError, match="--block"):
        edit({"ptx.minnctapersm": 3}, MODULE.replace(".maxntid 512, 2, 1", ""), block=None)


@pytest.mark.parametrize(
    ("controls", "expected"),
    [
        ({"ptx.load-cache": "cs"}, ["ld.global.cs.b32", "ld.global.cs.nc.v2.b32"]),
        ({"ptx.load-cache": "lu"}, ["ld.global.lu.b32"]),
        (
            {"ptx.load-cache": "cs", "ptx.load-cache@1": "cg"},
            ["ld.global.cg.nc.v2.b32", "ld.global.cs.b32"],
        ),
        ({"ptx.l2-prefetch@0": 128}, ["ld.global.L2::128B.b32", "ld.global.cg.L2::128B.b32"]),
        ({"ptx.store-eviction": "no_allocate"}, ["st.global.L1::no_allocate.b32"]),
    ],
)
def test_a_hint_reaches_only_plain_accesses_through_its_pointer(controls, expected):
    assert sorted(changed_accesses(controls)) == expected


def test_two_hints_that_reach_one_access_through_different_pointers_do_not_both_join(compiler):
    either = "setp.eq.u64 %p, %rd1, 0; selp.b64 %rd3, %rd1, %rd2, %p;"
    text = MODULE.replace("mad.wide.s32 %rd3, %r0, 4, %rd1;", either)
    edited = edit({"ptx.load-cache@0": "cs", "ptx.load-eviction@1": "evict_first"}, text)
    assert "@%p ld.global.cs.b32" in edited
    ptxas.assemble(compiler("ptxas"), edited, "sm_90", []).checked()


@settings(max_examples=40)
@given(candidates())
def test_any_edit_assembles_is_idempotent_and_keeps_to_its_kernel(compiler, controls):
    edited = edit(controls)
    output = ptxas.assemble(compiler("ptxas"), edited, "sm_90", [])
    assert output.data and not output.warnings, output.log
    assert sorted(edit(controls, edited).split()) == sorted(edited.split())
    assert len({body_text(ptx.parse(text).entry("chosen_too")) for text in (edited, MODULE)}) == 1
    assert edited.count(".nc") == 1
    assert all(
        line[0] in edited for line in UNTOUCHABLE.finditer(MODULE) if "maxntid" not in line[0]
    )


@pytest.mark.parametrize("cut", [MODULE[:900], "not PTX", ""])
def test_what_is_not_whole_ptx_is_refused(cut):
    with pytest.raises(CatalogError, match="PTX"):
        ptx.parse(cut)


def test_any_spelling_of_an_integer_or_a_qualifier_is_edited(compiler):
    text = """.version 8.0\n.target sm_90\n.address_size 64
    .visible .entry k(.param .u64 p) .maxnreg 0x40 .maxntid 128U, 0b1, 01
    { .reg .b64 %a; .reg .b32 %v; ld.param.u64 %a, [p];
      ld.global .cv .u32 %v, [%a]; ld .global .u32 %v, [%a+8]; st.global.u32 [%a+4], %v; }"""
    assert ptx.parse(text).entry("k").block_bound == 128
    controls = {"ptx.maxnreg": 32, "ptx.load-cache": "cg"}
    result = PtxasSearchSpace().load().candidate(controls).edit(text)
    assert "x40" not in result and result.count(".cg") == 1
    ptxas.assemble(compiler("ptxas"), result, "sm_90", []).checked()
