//! Whole kernels that use matrix instructions, from Triton and nvcc, against the same sums in `f64`.

use crate::*;

/// Seeded numbers of either sign, from 1/4 up to 4 in size, and their bytes in some floating-point format.
struct Numbers {
    values: Vec<f64>,
    bytes: Vec<u8>,
}

/// The bits of a format's exponent and fraction.
type Format = (u32, u32);
const E4M3: Format = (4, 3);
const F16: Format = (5, 10);
const F32: Format = (8, 23);

fn numbers(seed: u64, count: usize, (exponent_bits, fraction_bits): Format) -> Numbers {
    let (mut random, mut values, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
    for _ in 0..count {
        let (sign, exponent, fraction) = (random.u32(0..2), random.i32(-2..2), random.u32(0..1 << fraction_bits));
        let size = (1.0 + f64::from(fraction) / f64::from(1 << fraction_bits)) * 2_f64.powi(exponent);
        values.push(if sign == 0 { size } else { -size });
        let biased = (exponent + (1 << (exponent_bits - 1)) - 1) as u32;
        let bits = (sign << exponent_bits | biased) << fraction_bits | fraction;
        bytes.extend(&bits.to_le_bytes()[..(1 + exponent_bits + fraction_bits) as usize / 8]);
    }
    Numbers { values, bytes }
}

/// Runs a kernel of Triton's, with four warps and the shared memory that its file asks for.
fn run_triton(rig: &Rig, ptx: &str, name: &str, [x, y]: [usize; 2], arguments: &[u64]) -> Outcome {
    let shared_bytes = ptx.lines().find_map(|line| line.strip_prefix("// Dynamic shared memory: ")).unwrap().parse()?;
    let shape = Shape { grid: [x as u32, y as u32, 1], shared_bytes, ..Shape::new(1, 128) };
    // Triton adds two pointers to scratch memory, which these kernels do not use.
    Ok(rig.run(name, shape, &[arguments, &[0, 0]].concat())?)
}

/// Checks `got` against `a * b + c`, where `b` has `n` columns. Each term may cost one `f32::EPSILON` of the sum.
fn assert_product(got: &[f32], a: &[f64], b: &[f64], n: usize, c: impl Fn(usize) -> f64) {
    let k = b.len() / n;
    assert_eq!(got.len(), a.len() / k * n);
    for (index, &got) in got.iter().enumerate() {
        let (row, column) = (index / n, index % n);
        let terms: Vec<_> = (0..k).map(|step| a[row * k + step] * b[step * n + column]).chain([c(index)]).collect();
        let (exact, magnitude) = (terms.iter().sum::<f64>(), terms.iter().map(|term| term.abs()).sum::<f64>());
        let bound = terms.len() as f64 * f64::from(f32::EPSILON) * magnitude;
        assert!((f64::from(got) - exact).abs() <= bound, "({row}, {column}) is {got}, not {exact}");
    }
}

fn check_tritons_product(ptx: &str, format: Format) -> Outcome {
    // No size is a whole number of tiles.
    let (m, n, k) = (48, 80, 176);
    let (rig, a, b) = (Rig::any(ptx), numbers(1, m * k, format), numbers(2, k * n, format));
    let c = rig.upload(&vec![f32::NAN; m * n])?;
    let arguments = [rig.upload(&a.bytes)?, rig.upload(&b.bytes)?, c, m as u64, n as u64, k as u64];
    run_triton(&rig, ptx, "product", [m.div_ceil(32), n.div_ceil(32)], &arguments)?;
    assert_product(&rig.read(c, m * n)?, &a.values, &b.values, n, |_| 0.0);
    Ok(())
}

#[test]
fn tritons_product_of_halves_is_right() -> Outcome {
    check_tritons_product(include_str!("matrices/product_f16.ptx"), F16)
}

#[test]
fn tritons_product_of_8_bit_floats_is_right() -> Outcome {
    check_tritons_product(include_str!("matrices/product_e4m3.ptx"), E4M3)
}

#[test]
fn tritons_attention_averages_the_values_up_to_each_row() -> Outcome {
    const PTX: &str = include_str!("matrices/attention.ptx");
    let (heads, length, width) = (2, 128, 32);
    let (rig, count) = (Rig::any(PTX), heads * length * width);
    let [queries, keys, values] = [3, 4, 5].map(|seed| numbers(seed, count, F16));
    let out = rig.upload(&vec![f32::NAN; count])?;
    let inputs = [rig.upload(&queries.bytes)?, rig.upload(&keys.bytes)?, rig.upload(&values.bytes)?];
    run_triton(&rig, PTX, "attention", [length / 64, heads], &[&inputs[..], &[out, length as u64]].concat())?;

    let [queries, keys, values] = [&queries, &keys, &values].map(|all| all.values.chunks(width).collect::<Vec<_>>());
    for (row, got) in rig.read::<f32>(out, count)?.chunks(width).enumerate() {
        let seen = row - row % length..=row;
        let score = |key: &[f64]| queries[row].iter().zip(key).map(|(a, b)| a * b).sum::<f64>() / (width as f64).sqrt();
        let weights: Vec<_> = keys[seen.clone()].iter().map(|key| score(key).exp()).collect();
        for (feature, &got) in got.iter().enumerate() {
            let total: f64 =
                values[seen.clone()].iter().zip(&weights).map(|(value, weight)| value[feature] * weight).sum();
            let exact = total / weights.iter().sum::<f64>();
            // The kernel rounds each weight to `f16`, by up to 2^-11 of it, and the values are below 4.
            assert!((f64::from(got) - exact).abs() < 4.0 / 2048.0, "({row}, {feature}) is {got}, not {exact}");
        }
    }
    Ok(())
}

#[test]
fn nvccs_wmma_gemm_is_right() -> Outcome {
    let (m, n, k) = (64, 96, 128);
    let rig = Rig::any(include_str!("matrices/wmma.ptx"));
    let (a, b, c) = (numbers(6, m * k, F16), numbers(7, k * n, F16), numbers(8, m * n, F32));
    let result = rig.upload(&c.bytes)?;
    let shape = Shape { grid: [m as u32 / 32, n as u32 / 32, 1], ..Shape::new(1, 128) };
    rig.run("gemm", shape, &[rig.upload(&a.bytes)?, rig.upload(&b.bytes)?, result, n as u64, k as u64])?;
    assert_product(&rig.read(result, m * n)?, &a.values, &b.values, n, |index| -0.5 * c.values[index]);
    Ok(())
}
