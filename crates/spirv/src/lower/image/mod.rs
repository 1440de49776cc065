//! Turns each texture and surface instruction into a check of its handle, and accesses to a [bound image](BoundImage).

mod bytes;
mod handle;
mod surface;
#[cfg(test)]
mod tests;
mod texture;

use cuvee_ptx::ir::{ImageForm, ImageOp};
use cuvee_ssa::analysis::Dominators;
use cuvee_ssa::{Builder, Function, ImageFault, InstData, Op, Trap, Values, rewrite};
use rustc_hash::FxHashMap;

use self::handle::{Handle, Needs};
use super::Context;
use crate::images::Traits;
use crate::{Capabilities, Refusal};

pub fn lower_images(function: &mut Function, context: &Context<'_>) -> Result<(), Refusal> {
    let mut checks = plan_checks(function, context)?.into_iter();
    if checks.len() == 0 {
        return Ok(());
    }
    rewrite(function, |b, inst| {
        let Op::Image(op, form) = inst.op else { return None };
        if !context.target.has(Capabilities::IMAGE_HANDLES) {
            return Some(fault_for_any_handle(b, inst));
        }
        let is_surface = matches!(op, ImageOp::Load(_) | ImageOp::Store(_) | ImageOp::Reduce(..));
        let handle = Handle::new(b, inst.arguments[0], form.geometry, is_surface, context);
        if let Some(needs) = checks.next().flatten() {
            handle.check(needs);
        }
        let arguments = &inst.arguments[1..];
        Some(match op {
            ImageOp::Sample | ImageOp::SampleByGradient | ImageOp::Gather(_) => {
                texture::sample(&handle, op, form, arguments)
            }
            ImageOp::Fetch => texture::fetch(&handle, form, arguments),
            ImageOp::Query(query) => Values::from_slice(&[texture::query(&handle, query, arguments[0])]),
            ImageOp::Load(access) => surface::load(&handle, access, arguments),
            ImageOp::Store(access) => surface::store(&handle, access, arguments),
            ImageOp::Reduce(op, access) => surface::reduce(&handle, op, access, arguments),
        })
    });
    Ok(())
}

/// For each image instruction, in the order of [`rewrite`], what its handle must be checked for. That is nothing after
/// the same check, so that no branch keeps a run of samples from being in flight together.
fn plan_checks(function: &Function, context: &Context<'_>) -> Result<Vec<Option<Needs>>, Refusal> {
    let (tree, mut last_checked, mut checks) = (Dominators::new(function), FxHashMap::default(), Vec::new());
    for &block in &tree.order {
        for inst in function.insts_of(block) {
            let Op::Image(op, form) = inst.op else { continue };
            let needs = needs(function, inst, op, form, context)?;
            let key = (inst.arguments[0], needs);
            let is_checked = last_checked.get(&key).is_some_and(|&earlier| tree.dominates(earlier, block));
            if !is_checked {
                last_checked.insert(key, block);
            }
            checks.push((!is_checked).then_some(needs));
        }
    }
    Ok(checks)
}

fn needs(
    function: &Function,
    inst: &InstData,
    op: ImageOp,
    ImageForm { geometry, .. }: ImageForm,
    context: &Context<'_>,
) -> Result<Needs, Refusal> {
    let untranslatable = |what: &str| Err(Refusal::Untranslatable { line: inst.line, what: what.into() });
    let shape = Traits::ALIVE | Traits::of_geometry(geometry);
    let of_surface = |traits| Ok(Needs { view: shape | Traits::SURFACE | traits, sampler: Traits::empty() });
    let of_texture = |sampler| Ok(Needs { view: shape | Traits::TEXTURE, sampler: Traits::NO_SAMPLER | sampler });
    match op {
        ImageOp::Sample | ImageOp::SampleByGradient | ImageOp::Gather(_) => {
            let offset = texture::offset(function, geometry, &inst.arguments[1..]);
            let is_gather = matches!(op, ImageOp::Gather(_));
            let is_computed = offset.iter().any(|&value| function.as_constant(value).is_none());
            if geometry.cube && !offset.is_empty() {
                untranslatable("a texel offset on a cube")
            } else if is_gather && geometry.axes != 2 && !geometry.cube {
                untranslatable("`tld4` on a 1D or a 3D texture")
            } else if is_gather {
                of_texture(Traits::empty())
            } else if is_computed && !context.target.has(Capabilities::COMPUTED_TEXEL_OFFSETS) {
                let what = "a texel offset that is not a constant".into();
                Err(Refusal::DeviceLacks { line: inst.line, what, feature: "maintenance8" })
            } else {
                of_texture(Traits::OF_SAMPLERS)
            }
        }
        _ if geometry.cube => untranslatable("a cube at integer coordinates"),
        ImageOp::Fetch => of_texture(Traits::empty()),
        ImageOp::Query(_) => Ok(Needs { view: Traits::ALIVE, sampler: Traits::empty() }),
        ImageOp::Load(_) => of_surface(Traits::READABLE | Traits::BYTES),
        ImageOp::Store(access) if access.formatted => of_surface(Traits::WRITABLE),
        ImageOp::Store(access) => of_surface(Traits::WRITABLE | Traits::BYTES | Traits::within(surface::bytes(access))),
        ImageOp::Reduce(_, access) if access.element_bytes == 4 => of_surface(Traits::ATOMIC),
        ImageOp::Reduce(..) => untranslatable("a 64-bit reduction on a surface"),
    }
}

/// A device without `VK_NVX_image_view_handle` has no handles. The kernel still runs, if it never gets here.
fn fault_for_any_handle(b: &Builder<'_>, inst: &InstData) -> Values {
    let culprit = b.join(b.halves(inst.arguments[0])[0], u64::from(Traits::ALIVE.bits()));
    b.trap_if(b.constant(cuvee_ssa::Width::Pred, 1), Trap::Image(ImageFault::Handle), culprit);
    inst.results.iter().map(|&result| b.constant(b.width(result), 0)).collect()
}
