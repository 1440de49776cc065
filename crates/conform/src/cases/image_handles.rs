//! The life of an image's handles, what they tell about it, and the images that get none.

use vk::{DescriptorType as Descriptor, ImageUsageFlags as Uses, ImageViewType as Kind};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::process::Usage as Held;
use crate::support::texels::{Format, Number};

pub const CASES: &[Case] = &[
    case!(handles_are_stable_and_distinct, Plain, "One view and sampler always give one handle, which is not 0."),
    case!(wide_handles_work, Plain, "Revision 3's 64-bit handles name the same textures and surfaces."),
    case!(upper_half_is_ignored, Cuda, "A 32-bit handle works with garbage above it."),
    case!(size_is_queried, Plain, "`txq` gives the size of each level, and `suq` that of a surface."),
    case!(counts_are_queried, Checked, "They give a view's layers and levels too, which NVIDIA's driver cannot."),
    case!(address_is_given, Plain, "A view of memory with device addresses has an address, as DLSS needs."),
    case!(address_needs_no_flag, Cuda, "So has one of plain or dedicated memory, as vkd3d-proton allocates it."),
    case!(address_leads_to_the_texels, Cuda, "A kernel finds a view's bytes at the address that the query gives."),
    case!(unshareable_views_are_refused, Cuda, "They get the handle 0, and a message that says why."),
    case!(images_leave_nothing_behind, Layer, "Images that come and go leave memory and files flat.").unvalidated(),
    case!(views_and_samplers_do_not_run_out, Layer, "Nor do 100,000 views and samplers, each with a handle.")
        .unvalidated(),
    case!(
        many_handles_are_alive_at_once,
        Checked,
        "70,000 are, and a launch that was recorded before them still works."
    )
    .unvalidated(),
];

fn picture(prober: &Prober<'_>) -> Result<Picture> {
    Picture::new(prober, Plan::plane(Format::WORD).with(Uses::STORAGE))
}

fn expect_texture(prober: &Prober<'_>, texture: &Handle, picture: &Picture) -> Result<()> {
    prober.expect(Op::Fetch, texture, &Format::WORD, &texels_of(picture), 0.0)
}

fn expect_surface(prober: &Prober<'_>, surface: &Handle, picture: &Picture) -> Result<()> {
    let found = prober.probe(Op::Load, surface, &[Probe::at([4 * 5, 7, 0])])?[0][0];
    expect_eq("the loaded texel", f64::from(found), picture.levels[0].colour([5, 7, 0])[0])
}

fn handles_are_stable_and_distinct(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let (first, second) = (picture(&prober)?, Picture::empty(&prober, Plan::plane(Format::WORD))?.filled(2)?);
    let (texture, other) = (prober.texture(&first, &nearest())?, prober.texture(&second, &nearest())?);
    let surface = prober.surface(&first.whole())?;
    ensure!(texture.value != other.value, "two images have the handle {:#x}", other.value);
    expect_texture(&prober, &other, &second)?;
    // What happens to another view and sampler of the same image changes nothing.
    drop(prober.texture(&first, &nearest())?);
    on_threads(4, |_| {
        let again = prober.query(*texture.view, Descriptor::COMBINED_IMAGE_SAMPLER, texture.sampler.as_deref());
        expect_eq("the texture's handle", again.into(), texture.value)?;
        expect_eq(
            "the surface's handle",
            prober.query(*surface.view, Descriptor::STORAGE_IMAGE, None).into(),
            surface.value,
        )
    })?;
    expect_texture(&prober, &texture, &first)
}

fn wide_handles_work(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = picture(&prober)?;
    let (mut texture, mut surface) = (prober.texture(&picture, &nearest())?, prober.surface(&picture.whole())?);
    texture.value = prober.query_wide(*texture.view, Descriptor::COMBINED_IMAGE_SAMPLER, texture.sampler.as_deref())?;
    surface.value = prober.query_wide(*surface.view, Descriptor::STORAGE_IMAGE, None)?;
    ensure!(texture.value != 0 && surface.value != 0, "a handle is 0");
    expect_texture(&prober, &texture, &picture)?;
    expect_surface(&prober, &surface, &picture)
}

fn upper_half_is_ignored(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = picture(&prober)?;
    let spoil = |handle: Handle| Handle { value: handle.value | 0xdead_beef << 32, ..handle };
    expect_texture(&prober, &spoil(prober.texture(&picture, &nearest())?), &picture)?;
    expect_surface(&prober, &spoil(prober.surface(&picture.whole())?), &picture)
}

fn size_is_queried(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture =
        Picture::new(&prober, Plan::new(Format::WORD, Kind::TYPE_3D, [20, 12, 5]).mipmapped().with(Uses::STORAGE))?;
    let probes = [0, 1, 3].map(|level| Probe { level, ..Probe::default() });
    let found = prober.probe(Op::TextureSize, &prober.texture(&picture, &nearest())?, &probes)?;
    expect_same("the texture's sizes", &found, &[[20, 12, 5, 20], [10, 6, 2, 20], [2, 1, 1, 20]])?;
    let mut view = picture.whole();
    view.subresource_range = view.subresource_range.base_mip_level(1).level_count(1);
    expect_same(
        "the surface's size",
        &prober.probe(Op::SurfaceSize, &prober.surface(&view)?, &probes[..1])?,
        &[[10, 6, 2, 0]],
    )
}

fn counts_are_queried(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let (kernel, counts) = (prober.module(gpu::IMAGE_COUNTS)?.function("counts")?, prober.buffer(12, Place::Host)?);
    let plan = Plan::new(Format::WORD, Kind::TYPE_2D_ARRAY, [40, 24, 5]).mipmapped().with(Uses::STORAGE);
    let picture = Picture::new(&prober, plan)?;
    let mut view = picture.whole();
    view.subresource_range = view.subresource_range.level_count(1).base_array_layer(2);
    let (texture, surface) = (prober.texture(&picture, &nearest())?, prober.surface(&view)?);
    prober.run(|commands| {
        commands.launch(&kernel, Shape::new(1, 1), &args![texture.value, surface.value, counts.address()])
    })?;
    expect_same("the counts", &counts.read::<u32>()?, &[5, 6, 3])
}

/// What `vkGetImageViewAddressNVX` says of an image whose allocation has these flags.
fn span_of(
    prober: &Prober<'_>,
    flags: vk::MemoryAllocateFlags,
    is_dedicated: bool,
) -> Result<Result<vk::ImageViewAddressPropertiesNVX<'static>, vk::Result>> {
    let plan = Plan::plane(Format::WORD);
    let image = plan.unbound(prober)?;
    let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(flags);
    let mut dedication = vk::MemoryDedicatedAllocateInfo::default().image(*image);
    let info = picture::needs(&image)?.0.push_next(&mut flags);
    let memory = prober.memory_from(&if is_dedicated { info.push_next(&mut dedication) } else { info })?;
    let picture = Picture::bind(plan, image, &memory, 0)?;
    let handle = prober.handle(&picture.whole(), Descriptor::SAMPLED_IMAGE, None)?;
    let (query, mut span) = (prober.extension.fp().get_image_view_address_nvx, Default::default());
    // SAFETY: the view is alive.
    let result = unsafe { query(prober.extension.device(), *handle.view, &mut span) };
    Ok(result.result_with_success(span))
}

fn expect_whole(span: vk::ImageViewAddressPropertiesNVX<'_>) -> Result<()> {
    ensure!(span.device_address != 0 && span.size >= 37 * 23 * 4, "the span is {span:x?}");
    Ok(())
}

fn address_is_given(cx: &Context) -> Result<()> {
    let span = span_of(&Prober::new(cx)?, vk::MemoryAllocateFlags::DEVICE_ADDRESS, false)?;
    expect_whole(span.context("vkGetImageViewAddressNVX")?)
}

fn address_needs_no_flag(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    for_each(cx, ["plain", "dedicated"], |&form| {
        let span = span_of(&prober, vk::MemoryAllocateFlags::empty(), form == "dedicated")?;
        expect_whole(span.map_err(|_| cx.refusal(&["has no address", "the Vulkan driver prefers"]))?)
    })
}

fn address_leads_to_the_texels(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let (kernel, word) = (prober.module.function("read_word")?, prober.buffer(4, Place::Host)?);
    let picture = |layers| {
        let plan = Plan::new(Format::WORD, Kind::TYPE_2D_ARRAY, [37, 23, layers]);
        if cx.target != Target::Shader {
            return Picture::new(&prober, plan);
        }
        // Vulkan tells only where a linear image's layers are.
        let plan = Plan { tiling: vk::ImageTiling::LINEAR, ..plan };
        let image = plan.unbound(&prober)?;
        let (needs, offset) = picture::needs(&image)?;
        let memory = prober.memory(offset + needs.allocation_size, needs.memory_type_index)?;
        Picture::bind(plan, image, &memory, offset)?.filled(1)
    };
    // Whatever the tiling, a layer starts with its first texel.
    for_each(cx, [(0, 1), (0, 3), (2, 3)], |&(layer, layers)| {
        let picture = picture(layers)?;
        let mut view = picture.whole();
        view.subresource_range.base_array_layer = layer;
        let (handle, mut span) =
            (prober.handle(&view, Descriptor::SAMPLED_IMAGE, None)?, vk::ImageViewAddressPropertiesNVX::default());
        let query = prober.extension.fp().get_image_view_address_nvx;
        // SAFETY: the view is alive.
        let result = unsafe { query(prober.extension.device(), *handle.view, &mut span) };
        prober.call("vkGetImageViewAddressNVX", || result.result())?;
        ensure!(
            span.device_address != 0 && span.size >= u64::from(37 * 23 * 4 * (layers - layer)),
            "the span is {span:x?}"
        );
        prober
            .run(|commands| commands.launch(&kernel, Shape::new(1, 1), &args![span.device_address, word.address()]))?;
        expect_eq("the first word", f64::from(word.read::<u32>()?[0]), picture.levels[0].colour([0, 0, layer])[0])
    })
}

fn unshareable_views_are_refused(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let plain = Plan::plane(Format::RGBA8);
    let in_format = |vk| Plan::plane(Format::new(vk, Number::Unorm, &[]));
    let multisampled = Plan { samples: vk::SampleCountFlags::TYPE_4, ..plain.with(Uses::COLOR_ATTACHMENT) };
    let shows_texels = vk::ImageCreateFlags::MUTABLE_FORMAT | vk::ImageCreateFlags::BLOCK_TEXEL_VIEW_COMPATIBLE;
    let causes = ["multisampled", "compares", "compressed", "R5G6B5", "stencil"];
    // A shader has all of the driver's formats and aspects.
    for_each(cx, &causes[..if cx.target == Target::Shader { 3 } else { 5 }], |&&cause| {
        let (plan, sampler) = match cause {
            "multisampled" => (multisampled, nearest()),
            "compressed" => (Plan { flags: shows_texels, ..in_format(vk::Format::BC1_RGB_UNORM_BLOCK) }, nearest()),
            "R5G6B5" => (in_format(vk::Format::R5G6B5_UNORM_PACK16), nearest()),
            "stencil" => (in_format(vk::Format::D32_SFLOAT_S8_UINT), nearest()),
            _ => (plain, nearest().compare_enable(true)),
        };
        let (picture, descriptor) = (Picture::empty(&prober, plan)?, Descriptor::COMBINED_IMAGE_SAMPLER);
        let mut view = picture.whole();
        match cause {
            "compressed" => view.format = vk::Format::R32G32_UINT,
            "stencil" => view.subresource_range.aspect_mask = vk::ImageAspectFlags::STENCIL,
            _ => {}
        }
        if cx.target == Target::Shader {
            // No instruction that is translated could use such a handle, so no valid work is declined.
            let handle = prober.ask(&view, descriptor, Some(&sampler))?;
            return expect_eq("the handle", handle.value, 0).and(cx.expect_message(&[cause]));
        }
        let handle = prober.handle_unless_refused(&view, descriptor, Some(&sampler), Some(&[cause]))?;
        expect_eq("the handle", handle.value, 0)
    })
}

/// Runs `rounds` rounds, and checks that the process holds little more at the end than after the first tenth.
fn expect_flat(cx: &Context, rounds: u32, mut round: impl FnMut(u32) -> Result<()>) -> Result<()> {
    // The layer releases CUDA's objects on a thread of its own.
    let settled = || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        Held::now()
    };
    (0..rounds / 10).try_for_each(&mut round)?;
    let early = settled()?;
    (rounds / 10..rounds).try_for_each(&mut round)?;
    settled()?;
    let late = early.expect_flat(4 << 10)?;
    cx.note(format!("{rounds} rounds: {} to {} KiB", early.resident_kib, late.resident_kib));
    Ok(())
}

fn images_leave_nothing_behind(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let plan = Plan::new(Format::WORD, Kind::TYPE_2D, [256, 256, 1]).with(Uses::STORAGE);
    expect_flat(cx, 100, |_| {
        let picture = Picture::empty(&prober, plan)?;
        prober.texture(&picture, &nearest()).and(prober.surface(&picture.whole())).map(drop)
    })
}

fn views_and_samplers_do_not_run_out(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = picture(&prober)?;
    let (lasting, whole) = (prober.texture(&picture, &nearest())?, picture.whole());
    // A GPU's driver takes far longer over each object.
    let rounds = if prober.adapter().is_cpu() { 100_000 } else { 10_000 };
    expect_flat(cx, rounds, |round| {
        let sampler = nearest().max_lod(1.0 + round as f32);
        let passing = prober.handle(&whole, Descriptor::COMBINED_IMAGE_SAMPLER, Some(&sampler))?;
        // A pair's handle must go when either of the two does.
        let (view, sampler) =
            [(&lasting.view, &passing.sampler), (&passing.view, &lasting.sampler)][round as usize % 2];
        ensure!(
            prober.query(**view, Descriptor::COMBINED_IMAGE_SAMPLER, sampler.as_deref()) != 0,
            "handle {round} is 0"
        );
        Ok(())
    })?;
    expect_texture(&prober, &lasting, &picture)
}

fn many_handles_are_alive_at_once(cx: &Context) -> Result<()> {
    const VIEWS: usize = 70_000;
    let prober = Prober::new(cx)?;
    let pictures = [picture(&prober)?, Picture::empty(&prober, Plan::plane(Format::WORD))?.filled(2)?];
    let kernel = prober.module.function("first_texels")?;
    let (handle, texel) = (prober.buffer(8, Place::Host)?, prober.buffer(16, Place::Host)?);
    let record = || prober.record(|it| it.launch(&kernel, Shape::new(1, 1), &args![handle.address(), texel.address()]));
    let early = record()?;
    let view = |index: usize| prober.handle(&pictures[index % 2].whole(), Descriptor::SAMPLED_IMAGE, None);
    let mut views: Vec<_> = (0..VIEWS).map(view).collect::<Result<_>>()?;
    let late = record()?;
    views.push(view(VIEWS)?);
    // The manual promises a recorded launch only the next 32,768 handles.
    let launches = [(&early, 1), (&early, 32_766), (&late, 1), (&late, VIEWS - 1), (&late, VIEWS)];
    launches.into_iter().try_for_each(|(commands, index)| {
        handle.write(&[views[index].value])?;
        prober.queue().execute(commands)?;
        let (found, expected) = (texel.read::<u32>()?[0], pictures[index % 2].levels[0].colour([0; 3])[0]);
        expect_eq(&format!("the texel of view {index}"), f64::from(found), expected)
    })
}
