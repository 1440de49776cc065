//! A handle or a coordinate that an instruction cannot use loses the device, with a message that says why.

use vk::{DescriptorType as Descriptor, ImageUsageFlags as Uses, ImageViewType as Kind};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::Format;

pub const CASES: &[Case] = &[
    case!(dead_handle_is_a_fault, Checked, "One whose view or sampler is destroyed, or that never was one."),
    case!(wrong_kind_is_a_fault, Checked, "A texture is no surface, and a surface is no texture."),
    case!(bad_coordinate_is_a_fault, Checked, "A `.trap` access is beyond a surface's edge, or misaligned."),
    case!(unused_handle_may_be_anything, Checked, "A handle that no thread uses is not looked at."),
    case!(
        what_a_shader_cannot_do_is_a_fault,
        Checked,
        "It gives no wrong texel for a shape or a format that it cannot serve."
    ),
];

fn picture(prober: &Prober<'_>, format: Format) -> Result<Picture> {
    Picture::new(prober, Plan::plane(format).with(Uses::STORAGE))
}

fn dead_handle_is_a_fault(cx: &Context) -> Result<()> {
    for_each(cx, ["view", "sampler", "zero", "ones"], |&form| {
        let prober = Prober::new(cx)?;
        let picture = picture(&prober, Format::WORD)?;
        let (mut handle, other) = (prober.texture(&picture, &nearest())?, prober.texture(&picture, &nearest())?);
        prober.probe(Op::Fetch, &handle, &[Probe::default()])?;
        match form {
            "view" => handle.view = other.view,
            "sampler" => handle.sampler = None,
            "zero" => handle.value = 0,
            _ => handle.value = u64::MAX,
        }
        // Handles that are made later do not bring it back.
        let _later = prober.texture(&picture, &nearest())?;
        cx.expect_fault(prober.probe(Op::Fetch, &handle, &[Probe::default()]), &["`probe`", "no live texture"])
    })
}

fn wrong_kind_is_a_fault(cx: &Context) -> Result<()> {
    let forms = [
        (Op::Load, Descriptor::SAMPLED_IMAGE, "needs a surface"),
        (Op::Fetch, Descriptor::STORAGE_IMAGE, "needs a texture"),
    ];
    for_each(cx, forms, |&(op, descriptor, fact)| {
        let prober = Prober::new(cx)?;
        let picture = picture(&prober, Format::WORD)?;
        cx.expect_fault(
            prober.probe(op, &prober.handle(&picture.whole(), descriptor, None)?, &[Probe::default()]),
            &[fact],
        )
    })
}

fn bad_coordinate_is_a_fault(cx: &Context) -> Result<()> {
    let forms = [
        ([0, 23, 0], ["out-of-bounds", "row 23"]),
        ([-8, 1, 0], ["out-of-bounds", "byte -8, row 1|byte -8 row 1"]),
        ([6, 1, 0], ["misaligned", "byte 6"]),
    ];
    for_each(cx, forms, |(at, facts)| {
        let mut prober = Prober::new(cx)?;
        prober.kernel = prober.module.function("strict_load")?;
        let (picture, probe) = (picture(&prober, Format::WORD)?, Probe::at(at.map(i32::cast_unsigned)));
        cx.expect_fault(prober.probe(Op::Load, &prober.surface(&picture.whole())?, &[probe]), facts)
    })
}

fn unused_handle_may_be_anything(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    prober.write_kernel("setp.ne.u32 idle, x, 0; @idle tex.2d.v4.u32.s32 {d0, d1, d2, d3}, [h, {x, y}];")?;
    let picture = picture(&prober, Format::WORD)?;
    let handle = Handle { value: u64::MAX, ..prober.texture(&picture, &nearest())? };
    expect_same("the data", &prober.probe(Op::Written, &handle, &[Probe::default().with([7; 4])])?, &[[7; 4]])
}

fn what_a_shader_cannot_do_is_a_fault(cx: &Context) -> Result<()> {
    require(cx.target == Target::Shader, "only shaders have these limits")?;
    let forms = [
        (Op::Fetch, Format::RGBA8, "3D view"),
        (Op::SampleBase, Format::WORD, "cannot filter"),
        (Op::StoreByte, Format::RGBA8, "wider than the store"),
        (Op::ReduceMax, Format::RGBA8, "R32_UINT"),
    ];
    for_each(cx, forms, |&(op, format, fact)| {
        let prober = Prober::new(cx)?;
        let picture = picture(&prober, format)?;
        let handle = match op {
            Op::Fetch => Handle { kind: Kind::TYPE_3D, ..prober.texture(&picture, &nearest())? },
            Op::SampleBase => prober.texture(&picture, &nearest().mag_filter(vk::Filter::LINEAR))?,
            _ => prober.surface(&picture.whole())?,
        };
        cx.expect_fault(prober.probe(op, &handle, &[Probe::default()]), &[fact])
    })
}
