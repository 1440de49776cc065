//! What the passes and the analyses make of small kernels. The JIT's tests run the results.

use cuvee_ptx::Space;
use cuvee_ssa::analysis::{Dominators, Lockstep, Loops, Shape, reachable_blocks, waiting_loops};
use cuvee_ssa::{Binary, Builder, Edge, End, Function, InstData, Op, Options, Program, Width, verify};

fn program(declarations: &str, body: &str) -> Program {
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n{declarations}
        .entry k(.param .u64 buffer, .param .u32 count) {{
            .reg .b32 t, n, r<4>; .reg .b64 out, d; .reg .pred p;
            ld.param.u64 out, [buffer]; ld.param.u32 n, [count]; mov.u32 t, %tid.x;
            {body}
        }}"
    );
    let module = cuvee_ptx::lower(&cuvee_ptx::syntax::parse(&text).unwrap()).unwrap();
    Program::build(&module, &module.kernels[0], Options { optimize: true, verify: true }).unwrap()
}

fn kernel(declarations: &str, body: &str) -> Function {
    let mut program = program(declarations, body);
    program.functions.remove(&program.kernel).unwrap()
}

fn insts(function: &Function) -> impl Iterator<Item = &InstData> {
    reachable_blocks(function).into_iter().flat_map(|block| function.insts_of(block))
}

fn last_store(function: &Function) -> &InstData {
    insts(function).filter(|inst| matches!(inst.op, Op::Store(..))).last().unwrap()
}

/// The stride of `r0` after `body`, across eight threads, and whether it is certain.
fn stride_of_r0(body: &str) -> Option<(i64, bool)> {
    let function = kernel("", &format!("{body} st.global.u32 [out], r0;"));
    let tree = Dominators::new(&function);
    let lockstep = Lockstep::new(&function, &tree, &Loops::new(&function, &tree).unwrap(), 8, &|_| Shape::Varying);
    let shape = lockstep.unwrap().shape(last_store(&function).arguments[1]);
    Some((shape.stride()?, shape.is_certain()))
}

#[test]
fn an_inlined_call_leaves_no_frame_and_folds() {
    let triple = ".func (.param .b64 y) triple(.param .b16 x) {
        .reg .b64 a; ld.param.s16 a, [x]; mul.lo.s64 a, a, 3; st.param.b64 [y], a;
    }";
    let body = "{ .param .b16 x; .param .b64 y; st.param.b16 [x], -5; call (y), triple, (x); ld.param.b64 d, [y]; }
        st.global.u64 [out], d;";
    let function = kernel(triple, body);
    assert_eq!(function.as_constant(last_store(&function).arguments[1]), Some(-15i64 as u64));
    assert_eq!((function.frame_bytes, reachable_blocks(&function).len()), (0, 1));
}

#[test]
fn recursion_stays_a_call() {
    let program = program(".func again() { call again; } .func once() { call again; }", "call once;");
    assert_eq!(program.functions.values().map(|it| &it.name[..]).collect::<Vec<_>>(), ["again", "k"]);
}

/// Each function calls the next twice, so inlining them all would make 2^40 copies.
#[test]
fn inlining_stops_at_its_budget() {
    let mut chain = ".func f0() { membar.gl; }".to_owned();
    chain.extend((1..=40).map(|n| format!(".func f{n}() {{ call f{0}; call f{0}; }}", n - 1)));
    let program = program(&chain, "call f40;");
    assert!(program.functions.values().map(|it| insts(it).count()).sum::<usize>() < 30_000);
}

#[test]
fn a_pointer_keeps_its_space_through_a_loop_but_not_through_a_choice_of_two() {
    let space = |body: &str| match last_store(&kernel(".shared .u32 tile[64];", body)).op {
        Op::Store(access, _) => access.space,
        _ => unreachable!(),
    };
    let walk = "cvta.shared.u64 d, tile; top: st.u32 [d], t; add.u64 d, d, 4; sub.u32 n, n, 1; setp.ne.u32 p, n, 0; @p bra top;";
    assert_eq!(space(walk), Space::Shared);
    assert_eq!(
        space("cvta.shared.u64 d, tile; setp.eq.u32 p, t, 0; selp.u64 d, d, out, p; st.u32 [d], t;"),
        Space::Generic
    );
}

#[test]
fn a_cycle_with_two_entries_becomes_a_loop_with_one() {
    let body = "setp.eq.u32 p, t, 0; @p bra second;
        first: membar.gl; second: sub.u32 n, n, 1; setp.ne.u32 p, n, 0; @p bra first;";
    let function = kernel("", body);
    let tree = Dominators::new(&function);
    let loops = Loops::new(&function, &tree).expect("it is reducible");
    assert_eq!(loops.loops.iter().map(|it| tree.predecessors[it.header].len()).collect::<Vec<_>>(), [2]);
    assert_eq!(insts(&function).filter(|inst| matches!(inst.op, Op::Fence(..))).count(), 1);
}

#[test]
fn strides_follow_the_arithmetic_of_indices() {
    assert_eq!(stride_of_r0("mad.lo.u32 r0, t, -12, n;"), Some((-12, true)));
    assert_eq!(stride_of_r0("and.b32 r0, t, 31;"), Some((1, true)));
    assert_eq!(stride_of_r0("shr.u32 r0, t, 5;"), Some((0, true)));
    assert_eq!(stride_of_r0("add.u32 r0, t, n; max.s32 r0, r0, 0;"), Some((1, false)));
    for body in
        ["and.b32 r0, t, 3;", "shr.u32 r0, t, 2;", "mul.lo.u32 r0, t, n;", "add.u32 r0, t, 1; and.b32 r0, r0, 31;"]
    {
        assert_eq!(stride_of_r0(body), None, "{body}");
    }
}

#[test]
fn a_value_varies_after_threads_have_parted_ways() {
    let choice = |test| format!("mov.u32 r0, 1; {test} @p bra end; membar.gl; mov.u32 r0, 2; end:");
    assert_eq!(stride_of_r0(&choice("setp.lt.u32 p, n, 5;")), Some((0, true)));
    assert_eq!(stride_of_r0(&choice("setp.lt.u32 p, t, 32;")), Some((0, true)));
    assert_eq!(stride_of_r0(&choice("setp.lt.u32 p, t, 5;")), None);
    let count_to = |limit| format!("mov.u32 r0, 0; top: add.u32 r0, r0, 1; setp.lt.u32 p, r0, {limit}; @p bra top;");
    assert_eq!(stride_of_r0(&count_to("n")), Some((0, true)));
    assert_eq!(stride_of_r0(&count_to("t")), None);
}

#[test]
fn polls_and_locks_wait_but_updates_and_queues_do_not() {
    let waits = |body: &str| {
        let function = kernel("", &format!("mov.u32 r1, t; top: {body} @p bra top;"));
        !waiting_loops(&function, &Loops::new(&function, &Dominators::new(&function)).unwrap()).is_empty()
    };
    for poll in ["ld.volatile.u32 r0, [out]", "atom.add.u32 r0, [out], 0", "atom.cas.b32 r0, [out], n, 1"] {
        assert!(waits(&format!("{poll}; setp.ne.u32 p, r0, n;")), "{poll}");
        assert!(!waits(&format!("{poll}; st.u32 [out+4], r0; sub.u32 r1, r1, 1; setp.ne.u32 p, r1, 0;")), "{poll}");
    }
    let update = "add.u32 r2, r1, 3; atom.cas.b32 r0, [out], r1, r2; setp.ne.u32 p, r0, r1; mov.u32 r1, r0;";
    assert!(!waits(update) && !waits(&format!("ld.volatile.u32 r1, [out]; {update}")));
    assert!(!waits("atom.add.u32 r0, [out], 1; setp.lt.u32 p, r0, n;"));
}

/// By the definition: without a block's dominator, the entry does not reach it.
#[test]
fn dominators_of_random_graphs_are_right() {
    for seed in 0..300 {
        let (mut rng, mut function) = (fastrand::Rng::with_seed(seed), Function::new("f".to_owned(), 1, false));
        let blocks: Vec<_> = (0..rng.usize(1..14)).map(|_| function.add_block()).collect();
        let index = function.constant(Width::B32, 0);
        for data in function.blocks.values_mut() {
            let edges = (0..rng.usize(1..4)).map(|_| blocks[rng.usize(..blocks.len())].into());
            data.end = End::Switch(index, edges.collect());
        }
        let tree = Dominators::new(&function);
        for &above in &tree.order {
            let mut cut = function.clone();
            cut.blocks[above].end = End::Exit;
            let reached = reachable_blocks(&cut);
            for &below in &tree.order {
                assert_eq!(tree.dominates(above, below), above == below || !reached.contains(&below), "seed {seed}");
            }
        }
    }
}

#[test]
fn the_verifier_names_each_broken_rule() {
    let complaint = |build: fn(&Builder<'_>)| {
        let mut function = Function::new("f".to_owned(), 1, false);
        build(&Builder::new(&mut function, Function::ENTRY));
        verify(&function).unwrap_err()
    };
    let mixed_widths = complaint(|b| _ = b.binary(Binary::Add, b.word(1), b.constant(Width::B64, 1)));
    assert!(mixed_widths.contains("widths do not fit"), "{mixed_widths}");
    let extra_argument = complaint(|b| b.end(End::Jump(Edge { to: b.add_block(), arguments: [b.word(1)][..].into() })));
    assert!(extra_argument.contains("wrong arguments"), "{extra_argument}");
    let one_sided = complaint(|b| {
        let (side, end) = (b.add_block(), b.add_block());
        b.end(End::Branch(b.constant(Width::Pred, 1), [side.into(), end.into()]));
        b.block.set(side);
        let value = b.not(b.word(1));
        b.end(End::Jump(end.into()));
        b.block.set(end);
        b.not(value);
    });
    assert!(one_sided.contains("not defined on every path"), "{one_sided}");
}
