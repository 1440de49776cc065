//! The expansions for a GPU, on a model of one, against the CPU's own arithmetic. The operands are seeded, and
//! `CUVEE_TEST_OPERANDS` sets how many each form gets. `crates/difftest` runs the same code on real drivers.

mod device;
mod shape;

use cuvee_ptx::Type::{self, Bf16, E4m3, E5m2, F16, F32, F64, S16, S32, S64, Tf32, U8, U32, U64};
use cuvee_ptx::ir::FloatOp::{self, Add, Div, Fma, Mul, Rcp, Sqrt, Sub};
use cuvee_ptx::ir::{FloatMode, MemoryBarrierOp, Rounding};
use cuvee_ssa::analysis::reachable_blocks;
use cuvee_ssa::evaluate::{Format, evaluate};
use cuvee_ssa::expand::{self, Gpu, Subnormals};
use cuvee_ssa::{Arithmetic, Builder, Function, Op, Unary, Width, passes, verify};
use device::Device;
use fastrand::Rng;

const ROUNDINGS: [Rounding; 4] = [Rounding::NearestEven, Rounding::Zero, Rounding::Down, Rounding::Up];
const SUBNORMALS: [Subnormals; 4] =
    [Subnormals::Kept, Subnormals::Flushed, Subnormals::FlushedByFma, Subnormals::Unknown];

fn operand_sets() -> usize {
    std::env::var("CUVEE_TEST_OPERANDS").map_or(200, |count| count.parse().expect("CUVEE_TEST_OPERANDS is a number"))
}

fn gpu(subnormals: Subnormals) -> Gpu {
    Gpu { subnormals, fuses: true, ..Gpu::default() }
}

fn expanded(arithmetic: Arithmetic, gpu: Gpu, operands: &[Type], result: Type) -> Function {
    let mut function = Function::new("test".to_owned(), 0, true);
    let values: Vec<_> = operands.iter().map(|&ty| function.add_parameter(Function::ENTRY, Width::of(ty))).collect();
    let b = Builder::new(&mut function, Function::ENTRY);
    b.emit(Op::Output(0), &[b.value(Op::Arithmetic(arithmetic), &values, Width::of(result))], &[]);
    expand::for_gpu(&mut function, gpu);
    passes::simplify(&mut function);
    verify(&function).unwrap();
    let has_double = reachable_blocks(&function).into_iter().flat_map(|block| function.insts_of(block)).any(|inst| {
        let is_float = matches!(inst.op, Op::Float(..) | Op::Unary(Unary::Promote | Unary::IntegerToFloat { .. }));
        is_float && function.width(inst.results[0]) == Width::B64
    });
    assert!(!has_double || result == F64 || operands.contains(&F64), "{arithmetic:?} needs double precision");
    function
}

/// Runs of equal bits make ties, carries and exact results.
fn digits(random: &mut Rng, bits: u32) -> u64 {
    let (any, run) = (random.u64(..), (1 << random.u32(..bits)) - 1);
    let choices = [0, u64::MAX, run, !run, run + 1, any & !run, any | run, any, any, any];
    choices[random.usize(..choices.len())] & u64::MAX >> (64 - bits)
}

fn operand(random: &mut Rng, ty: Type) -> u64 {
    if !ty.is_float() {
        return digits(random, ty.bits());
    }
    let format = Format::of(ty);
    let (top, bias) = ((1 << format.exponent_bits) - 1, format.bias());
    let places = [0, 0, top, bias, bias, bias, bias / 2, bias + bias / 2, bias - 126, bias - 14, random.i32(0..top)];
    let spread = [0, 2, format.digits as i32 + 3][random.usize(..3)];
    let exponent = (places[random.usize(..places.len())] + random.i32(-spread..=spread)).clamp(0, top);
    (random.u64(..2) * format.sign()) | (exponent as u64) << format.digits | digits(random, format.digits)
}

fn check(
    arithmetic: Arithmetic,
    gpu: Gpu,
    operands: &[Type],
    result: Type,
    mut draw: impl FnMut(&mut Rng) -> [u64; 3],
) {
    let (function, mut random) = (expanded(arithmetic, gpu, operands, result), Rng::with_seed(13));
    let is_nan =
        |bits| result.is_float() && Format::of(if result == Tf32 { F32 } else { result }).decode(bits).is_nan();
    for _ in 0..operand_sets() {
        let (device, bits) = (Device { gpu, estimate_error: random.i32(-3..=3) }, draw(&mut random));
        let flushed = match arithmetic {
            Arithmetic::Float(_, ty, FloatMode { ftz: true, .. }) => {
                let format = Format::of(ty);
                bits.map(|bits| if bits & format.infinity() == 0 { bits & format.sign() } else { bits })
            }
            _ => bits,
        };
        let (expected, actual) = (evaluate(&arithmetic, flushed), device.run(&function, &bits));
        assert!(
            expected == actual || (is_nan(expected) && is_nan(actual)),
            "{arithmetic:?} of {bits:x?} is {expected:#x}, not {actual:#x}, with {gpu:?}"
        );
    }
}

fn check_float(op: FloatOp, ty: Type, mode: FloatMode, gpu: Gpu) {
    let count = match op {
        Rcp | Sqrt => 1,
        Fma => 3,
        _ => 2,
    };
    check(Arithmetic::Float(op, ty, mode), gpu, &[ty; 3][..count], ty, |random| {
        let mut bits = [(); 3].map(|()| operand(random, ty));
        // Often the last operand nearly cancels the rest.
        if count > 1 && random.u8(..3) == 0 {
            let rest = if op == Fma { evaluate(&Arithmetic::Float(Mul, ty, mode), bits) } else { bits[0] };
            bits[count - 1] = rest ^ Format::of(ty).sign() ^ random.u64(..4);
        }
        bits
    });
}

#[test]
fn single_and_double_precision_round_in_every_mode() {
    for (op, rounding) in [Add, Sub, Mul, Fma, Div, Rcp, Sqrt].into_iter().flat_map(|op| ROUNDINGS.map(|it| (op, it))) {
        let mode = FloatMode { rounding, ..FloatMode::default() };
        check_float(op, F32, mode, gpu(Subnormals::Kept));
        for subnormals in SUBNORMALS {
            check_float(op, F32, FloatMode { ftz: true, ..mode }, gpu(subnormals));
            check_float(op, F64, mode, gpu(subnormals));
        }
    }
}

#[test]
fn half_formats_keep_their_subnormals_where_single_precision_has_none() {
    for (op, subnormals) in [Add, Sub, Mul, Fma].into_iter().flat_map(|op| SUBNORMALS.map(|it| (op, it))) {
        for (ty, ftz) in [(F16, false), (F16, true), (Bf16, false)] {
            check_float(op, ty, FloatMode { ftz, ..FloatMode::default() }, gpu(subnormals));
        }
    }
}

#[test]
fn a_device_that_does_not_fuse_still_rounds_once() {
    for (op, ty) in [Fma, Div, Sqrt].into_iter().flat_map(|op| [(op, F32), (op, F64)]) {
        check_float(op, ty, FloatMode::default(), Gpu { fuses: false, ..gpu(Subnormals::Kept) });
    }
}

/// Random operands never come this close to a tie.
#[test]
fn quotients_next_to_a_tie_are_right_from_any_estimate() {
    for ty in [F32, F64] {
        let (format, divide) = (Format::of(ty), Arithmetic::Float(Div, ty, FloatMode::default()));
        let (least, modulus) = (format.smallest_normal(), 1u128 << (format.digits + 2));
        check(divide, gpu(Subnormals::Kept), &[ty; 2], ty, |random| {
            loop {
                // The divisor times a tie is within a few units of the dividend times the modulus.
                let divisor = least | digits(random, format.digits) | 1;
                let inverse = (0..6).fold(1u64, |x, _| x.wrapping_mul(2u64.wrapping_sub(x.wrapping_mul(divisor))));
                let tie = u128::from(inverse.wrapping_mul((random.i64(-2..2) * 2 + 1) as u64)) % modulus;
                let dividend = ((tie * u128::from(divisor) + modulus / 2) / modulus) as u64;
                if tie > modulus / 2 && dividend > 0 {
                    let dividend = dividend << (format.digits - dividend.ilog2());
                    return [dividend - least + format.one(), divisor - least + format.one(), 0];
                }
            }
        });
    }
}

#[test]
fn conversions_round_in_every_mode() {
    let wide = [F32, F64, S16, U8, S32, U32, S64, U64];
    for (from, to) in wide.into_iter().flat_map(|from| [F16, Bf16, F32, F64].map(|to| (from, to))) {
        for rounding in ROUNDINGS.into_iter().filter(|_| !from.is_float() || to.bits() < from.bits()) {
            let mode = FloatMode { rounding, ..FloatMode::default() };
            let subnormals = if to == F32 { Subnormals::Kept } else { Subnormals::Flushed };
            check(Arithmetic::Convert { to, from, mode, integral: false }, gpu(subnormals), &[from], to, |random| {
                // The translator extends a narrow integer by its sign, and `evaluate` ignores the extension.
                let bits = operand(random, from);
                [if from == S16 { u64::from(bits as i16 as u32) } else { bits }, 0, 0]
            });
        }
    }
    let narrow = [F16, Bf16, Tf32].into_iter().flat_map(|to| [(to, Rounding::NearestEven), (to, Rounding::Zero)]);
    let bytes = [(E4m3, Rounding::NearestEven), (E5m2, Rounding::NearestEven), (Tf32, Rounding::NearestAway)];
    for ((to, rounding), finite) in narrow.chain(bytes).flat_map(|form| [(form, false), (form, true)]) {
        let mode = FloatMode { rounding, finite: finite || to.bits() == 8, ..FloatMode::default() };
        let convert = Arithmetic::Convert { to, from: F32, mode, integral: false };
        check(convert, gpu(Subnormals::Flushed), &[F32], to, |random| [operand(random, F32), 0, 0]);
    }
}

#[test]
fn a_memory_barrier_counts_as_on_the_cpu() {
    use MemoryBarrierOp::{Arrive, ArriveDrop, Init, TestParity, TestState};
    for op in [Init, Arrive, ArriveDrop, TestState, TestParity] {
        check(Arithmetic::MemoryBarrier(op), Gpu::default(), &[U64; 2], U64, |random| {
            [(); 3].map(|()| random.u64(..) & 0x8000_0003_0000_0003)
        });
    }
}

#[test]
fn a_fused_difference_keeps_its_signs() {
    let mode = FloatMode { may_contract: true, ..FloatMode::default() };
    for (side, expected) in [(0, 1f32), (1, -1.0)] {
        let mut function = Function::new("test".to_owned(), 0, true);
        let [x, y, z] = [(); 3].map(|()| function.add_parameter(Function::ENTRY, Width::B32));
        let b = Builder::new(&mut function, Function::ENTRY);
        let apply =
            |op, operands: [_; 2]| b.value(Op::Arithmetic(Arithmetic::Float(op, F32, mode)), &operands, Width::B32);
        let mut terms = [z; 2];
        terms[side] = apply(Mul, [x, y]);
        b.emit(Op::Output(0), &[apply(Sub, terms)], &[]);
        let device = Device { gpu: gpu(Subnormals::Kept), estimate_error: 0 };
        expand::for_gpu(&mut function, device.gpu);
        // 4097 squared is odd, and too long for single precision.
        let operands = [4097f32, 4097.0, 16_785_408.0].map(|number| number.to_bits().into());
        assert_eq!(device.run(&function, &operands), u64::from(expected.to_bits()));
    }
}
