//! What real kernels use stays a few instructions, and only what PTX allows is fused.

use cuvee_ssa::analysis::reachable_blocks;
use cuvee_ssa::expand::{self, Accuracy, Gpu, Subnormals};
use cuvee_ssa::{FlatKernel, Float, Native, Op, Options, passes};

/// The operations between the load of `a`, `b` and `c` and the store of `d`, and the number of blocks.
fn operations(subnormals: Subnormals, body: &str) -> (Vec<Op>, usize) {
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .entry k(.param .u64 place) {{
            .reg .b32 a, b, c, d; .reg .b64 p;
            ld.param.u64 p, [place]; ld.global.v4.b32 {{a, b, c, d}}, [p]; {body} st.global.b32 [p], d;
        }}"
    );
    let module = cuvee_ptx::lower(&cuvee_ptx::syntax::parse(&text).unwrap()).unwrap();
    let mut function = FlatKernel::build(&module, &module.kernels[0], Options::default()).unwrap().function;
    let (fuses, halves, fuses_halves, orders_zeros, dot_products) = (true, true, true, true, true);
    let gpu = Gpu { subnormals, accuracy: Accuracy::Nvidia, fuses, halves, fuses_halves, orders_zeros, dot_products };
    expand::for_gpu(&mut function, gpu);
    passes::simplify(&mut function);
    let blocks = reachable_blocks(&function);
    let ops = blocks.iter().flat_map(|&block| function.insts_of(block)).map(|inst| inst.op);
    (ops.filter(|op| op.is_pure() && !matches!(op, Op::Argument(..))).collect(), blocks.len())
}

#[test]
fn common_instructions_take_few_operations_and_no_branch() {
    let bodies = [
        ("add.ftz.f32 d, a, b;", 1),
        ("ex2.approx.ftz.f32 d, a;", 1),
        ("rsqrt.approx.ftz.f32 d, a;", 1),
        ("max.f32 d, a, b;", 1),
        ("fma.rn.f16x2 d, a, b, c;", 1),
        ("cvt.rn.f16x2.f32 d, a, b;", 1),
        ("dp4a.s32.u32 d, a, b, c;", 1),
        ("prmt.b32 d, a, b, 0x5410;", 4),
        ("cvt.sat.f32.f32 a, a; fma.rm.f32 d, a, 0f437C0000, 0f4B400001;", 6),
    ];
    for subnormals in [Subnormals::Flushed, Subnormals::FlushedByFma] {
        for (body, most) in bodies {
            let (ops, blocks) = operations(subnormals, body);
            assert!(ops.len() <= most && blocks == 1, "{body} takes {ops:?}");
        }
    }
}

#[test]
fn a_product_is_fused_only_if_neither_it_nor_the_sum_names_a_rounding() {
    let is_fused = |body| {
        let is_fma = |op: &Op| matches!(op, Op::Float(Float::Fma, _) | Op::Native(Native::Half { op: Float::Fma, .. }));
        operations(Subnormals::Kept, body).0.iter().any(is_fma)
    };
    assert!(is_fused("mul.f32 a, a, b; sub.f32 d, c, a;"));
    assert!(is_fused("mul.f16x2 a, a, b; add.f16x2 d, a, c;"));
    assert!(!is_fused("mul.rn.f32 a, a, b; add.f32 d, a, c;"));
    assert!(!is_fused("mul.f32 a, a, b; add.rn.f32 d, a, c;"));
    assert!(!is_fused("mul.sat.f32 a, a, b; add.f32 d, a, c;"));
}
