//! Learns how a device spreads its cooperative matrices over a subgroup, which Vulkan leaves open.
//!
//! `probe` loads matrices whose elements name their own places. `check` then translates real `mma` instructions for what
//! was found, and only the forms that give exactly the right sums are used.

mod check;
mod probe;

use cuvee_ptx::matrix::{Element, LANES, Shape};

#[cfg(test)]
pub(crate) use self::{check::Check, probe::Probe, probe::layout};
use crate::{CooperativeMatrix, MatrixForm, Refusal, Shader, Target};

/// The forms that [`Target::matrices`] may list, out of those that the device has, with their types enabled.
///
/// `run` dispatches one workgroup of a shader, whose only argument is the address of a copy of the words. It waits for
/// the end, and copies the words back.
pub fn find_cooperative_matrices<E: From<Refusal>>(
    target: &Target,
    offered: &[MatrixForm],
    mut run: impl FnMut(Shader, &mut [u32]) -> Result<(), E>,
) -> Result<Vec<CooperativeMatrix>, E> {
    let forms = useful(offered);
    if forms.is_empty() || target.subgroup_width > LANES {
        return Ok(Vec::new());
    }
    let probe = probe::Probe::new(&forms, target.subgroup_width);
    let mut words = probe.input();
    run(probe.shader(), &mut words)?;
    let target = Target { matrices: probe.findings(&words), ..target.clone() };
    if target.matrices.is_empty() {
        return Ok(Vec::new());
    }

    let check = check::Check::new(target.matrices.iter().map(|matrix| matrix.form));
    let mut words = check.input();
    run(check.shader(&target)?, &mut words)?;
    let wrong = check.wrong_forms(&words);
    Ok(target.matrices.into_iter().filter(|it| wrong.iter().all(|form| form.elements != it.form.elements)).collect())
}

/// For each set of types that `mma` has, the forms with the rows and columns that are nearest to its 16 by 8.
fn useful(offered: &[MatrixForm]) -> Vec<MatrixForm> {
    use Element::{Bf16, F16, F32, S8, S32, U8};
    let is_usable = |&&MatrixForm { shape: Shape { m, n, k }, elements }: &&MatrixForm| {
        [m, n, k].iter().all(|extent| extent.is_power_of_two() && (8..=probe::MAX_EXTENT).contains(extent))
            && matches!(elements, [F16, F16, F16 | F32] | [Bf16, Bf16, F32] | [S8 | U8, S8 | U8, S32])
    };
    let distance =
        |form: &MatrixForm| (form.shape.m.ilog2().abs_diff(4) + form.shape.n.ilog2().abs_diff(3), form.shape.m);
    let usable = || offered.iter().filter(is_usable);
    let is_nearest =
        |form: &&MatrixForm| usable().all(|other| other.elements != form.elements || distance(other) >= distance(form));
    usable().filter(is_nearest).copied().take(u8::MAX.into()).collect()
}
