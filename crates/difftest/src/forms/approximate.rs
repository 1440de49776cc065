//! The approximate instructions, each with the error bound that the PTX manual gives it.

use std::f64::consts::PI;

use super::FTZ;
use crate::cases::Case;
use crate::float::Type;
use crate::form::{Approximation, Form, Rule};

type Function = fn(f64, f64) -> f64;

pub fn add(forms: &mut Vec<Form>) {
    for ftz in FTZ {
        let single = |op: &str, ideal, bound| unary(format!("{op}.approx{ftz}"), "f32", ideal, bound);
        forms.extend([
            single("rcp", |a, _| a.recip(), |_, ideal| ulps(1.0, ideal)),
            single("sqrt", |a, _| a.sqrt(), |_, ideal| relative(-23.0, ideal)),
            single("rsqrt", |a, _| a.sqrt().recip(), |_, ideal| relative(-22.9, ideal)),
            single("sin", |a, _| a.sin(), wave_bound).only_if(is_small_angle),
            single("cos", |a, _| a.cos(), wave_bound).only_if(is_small_angle),
            single("lg2", |a, _| a.log2(), |_, ideal| relative(-22.0, ideal.abs().max(1.0))),
            single("ex2", |a, _| a.exp2(), |_, ideal| ulps(2.0, ideal)),
        ]);
        let rule = Approximation { ideal: |a, b| a / b, bound: |_, ideal| ulps(2.0, ideal), flushes: !ftz.is_empty() };
        let divide = |mode| Form::new(format!("div.{mode}{ftz}.f32"), "f32", &["f32"; 2]).rule(Rule::Approximate(rule));
        forms.extend([divide("full"), divide("approx").only_if(has_moderate_divisor)]);
    }
    forms.push(unary("tanh.approx".into(), "f32", |a, _| a.tanh(), |_, ideal| relative(-11.0, ideal)));
    for ty in ["f16", "f16x2"] {
        forms.push(unary("tanh.approx".into(), ty, |a, _| a.tanh(), |_, _| relative(-10.987, 1.0)));
        forms.push(unary("ex2.approx".into(), ty, |a, _| a.exp2(), |_, ideal| relative(-9.9, ideal)));
    }
    for ty in ["bf16", "bf16x2"] {
        // Counted from the correctly rounded result: NVIDIA's own is a little over 2^-8 from the true one.
        forms.push(unary("tanh.approx".into(), ty, |a, _| a.tanh(), |_, _| relative(-8.0, 1.5)));
        forms.push(unary("ex2.approx.ftz".into(), ty, |a, _| a.exp2(), |_, ideal| relative(-7.0, ideal)));
    }
    // The manual gives these no bound. The first two read and write just 20 bits of the fraction.
    forms.extend([
        unary("rcp.approx.ftz".into(), "f64", |a, _| a.recip(), |_, ideal| relative(-18.0, ideal))
            .only_if(upper_word_tells),
        unary("rsqrt.approx.ftz".into(), "f64", |a, _| a.sqrt().recip(), |_, ideal| relative(-18.0, ideal))
            .only_if(upper_word_tells),
        unary("rsqrt.approx".into(), "f64", |a, _| a.sqrt().recip(), |_, ideal| relative(-22.0, ideal)),
    ]);
}

fn unary(op: String, ty: Type, ideal: Function, bound: Function) -> Form {
    let rule = Approximation { ideal, bound, flushes: op.contains(".ftz") };
    Form::new(format!("{op}.{ty}"), ty, &[ty]).rule(Rule::Approximate(rule))
}

fn relative(exponent: f64, ideal: f64) -> f64 {
    exponent.exp2() * ideal.abs()
}

/// The manual counts from the correctly rounded `f32`, which is itself up to half a unit away.
fn ulps(count: f64, ideal: f64) -> f64 {
    (count + 0.5) * (ideal.abs().log2().floor() - 23.0).exp2()
}

fn wave_bound(angle: f64, _: f64) -> f64 {
    relative(if angle.abs() <= 2.0 * PI { -20.5 } else { -14.7 }, 1.0)
}

fn single(bits: u64) -> f64 {
    f32::from_bits(bits as u32).into()
}

fn is_small_angle(case: &Case) -> bool {
    !single(case[0]).is_finite() || single(case[0]).abs() <= 100.0 * PI
}

fn has_moderate_divisor(case: &Case) -> bool {
    (relative(-126.0, 1.0)..=relative(126.0, 1.0)).contains(&single(case[1]).abs())
}

/// False for a NaN whose upper word alone is an infinity.
fn upper_word_tells(case: &Case) -> bool {
    !f64::from_bits(case[0]).is_nan() || f64::from_bits(case[0] >> 32 << 32).is_nan()
}
