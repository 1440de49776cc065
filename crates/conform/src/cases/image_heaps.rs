//! Revision 4 of `VK_NVX_image_view_handle`: a handle stands for places in whichever descriptor heaps are bound.

use ash::nvx::image_view_handle;
use vk::{DescriptorType as Descriptor, ImageUsageFlags as Uses};

use super::prelude::*;
use crate::support::heaps::{self, Heap, PLACES};
use crate::support::picture::{Picture, Plan};
use crate::support::probe::{self, *};
use crate::support::texels::{Format, Level};

pub const CASES: &[Case] = &[
    case!(index_query_is_never_null, Layer, "vkd3d-proton calls it after checking only for revision 3.").beyond(),
    case!(indices_name_textures_and_surfaces, Plain, "Each is what its descriptor says."),
    case!(
        views_keep_their_handles,
        Checked,
        "A view's own handle works while heaps are bound, and a bare index does not."
    ),
    case!(handle_follows_the_bound_heap, Plain, "One handle names another image after another heap is bound."),
    case!(launch_in_a_pass_keeps_its_heap, Layer, "It runs after the pass, by when another heap is bound.").beyond(),
    case!(handle_follows_the_descriptor, Plain, "It may be written after the recording, and after the submission."),
    case!(heap_need_not_stay_mapped, Plain, "The program may unmap a heap once it has filled it."),
    case!(last_pair_of_indices_works, Checked, "65,535 pairs get handles, and one more gets 0 with a message."),
    case!(place_without_an_image_is_a_fault, Checked, "It is empty, beyond its heap, or of a destroyed image."),
];

fn words(prober: &Prober<'_>, seed: u64) -> Result<Picture> {
    Picture::empty(prober, Plan::plane(Format::WORD).with(Uses::STORAGE))?.filled(seed)
}

fn every_texel(prober: &Prober<'_>, picture: &Picture) -> Result<probe::Batch> {
    prober.batch(&picture.levels[0].places().map(Probe::at).collect::<Vec<_>>())
}

fn expect_fetched(batch: &probe::Batch, picture: &Picture) -> Result<()> {
    let level = &picture.levels[0];
    let expected: Vec<_> = level.places().map(|at| level.colour(at).map(|it| it as u32)).collect();
    expect_same("what was fetched", &batch.results.read()?, &expected)
}

/// A heap with the picture as its texture 3, and one with a sampler 0.
fn heaps_with(prober: &Prober<'_>, picture: &Picture) -> Result<[Heap; 2]> {
    let (resources, samplers) = (Heap::of_resources(prober)?, Heap::of_samplers(prober)?);
    resources.put_image(3, Descriptor::SAMPLED_IMAGE, &picture.whole())?;
    samplers.put_sampler(0, &nearest())?;
    Ok([resources, samplers])
}

fn bind(heaps: &[Heap; 2], commands: &Commands) {
    heaps.iter().for_each(|heap| heap.bind(commands));
}

fn index_query_is_never_null(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let handle = heaps::combined_index(&prober, 1, 2)?;
    if prober.adapter().revision(image_view_handle::NAME) >= Some(4) {
        return expect_eq("the same places' handle", heaps::combined_index(&prober, 1, 2)?, handle);
    }
    expect_eq("the handle", handle, 0)?;
    cx.expect_message(&["descriptor heaps", "CUVEE_ROUTE=shader"])
}

fn indices_name_textures_and_surfaces(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let (picture, colours) = (words(&prober, 1)?, Picture::new(&prober, Plan::plane(Format::RGBA8))?);
    let heaps @ [resources, samplers] = &heaps_with(&prober, &picture)?;
    let linear = sampler(vk::Filter::LINEAR, vk::SamplerAddressMode::REPEAT);
    resources.put_image(0, Descriptor::STORAGE_IMAGE, &picture.whole())?;
    resources.put_image(PLACES - 1, Descriptor::SAMPLED_IMAGE, &colours.whole())?;
    samplers.put_sampler(5, &linear)?;
    let handle = |places| heaps::handle(cx, &prober, &picture, places);
    let (texture, surface, filtered) = (handle([3, 0])?, handle([0, 0])?, handle([PLACES - 1, 5])?);

    let (level, stored) =
        (&colours.levels[0], Level::random(&Format::WORD, picture.plan.size, &mut fastrand::Rng::with_seed(2)));
    let points: Vec<_> = level.places().map(|[x, y, _]| [f64::from(x) + 0.25, f64::from(y) + 0.875, 0.5]).collect();
    let sample = |at: &[f64; 3]| Probe::point(0, [0, 1, 2].map(|axis| at[axis] / f64::from(level.size[axis])), 0.0);
    let samples = prober.batch(&points.iter().map(sample).collect::<Vec<_>>())?;
    let store = |at| Probe::at(at).with(stored.colour(at).map(|it| it as u32));
    let stores = prober.batch(&stored.places().map(store).collect::<Vec<_>>())?;
    let fetches = every_texel(&prober, &picture)?;
    picture.expect_after(std::slice::from_ref(&stored), |commands| {
        bind(heaps, commands);
        prober.launch(commands, Op::Fetch, &texture, &fetches);
        prober.launch(commands, Op::Sample, &filtered, &samples);
        commands.barrier();
        prober.launch(commands, Op::StoreFormatted, &surface, &stores);
    })?;
    for (found, &at) in samples.results.read::<[f32; 4]>()?.into_iter().zip(&points) {
        let (found, expected) = (found.map(f64::from), level.filtered(&linear, at));
        ensure!(is_near(found, expected, filter_tolerance(2)), "{at:?} gives {found:?}, but should give {expected:?}");
    }
    expect_fetched(&fetches, &picture)
}

/// vkd3d-proton's `CaptureUAVInfo` takes an image's index for its handle, as it is on NVIDIA's driver.
fn views_keep_their_handles(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let picture = words(&prober, 1)?;
    let (heaps, batch) = (heaps_with(&prober, &picture)?, every_texel(&prober, &picture)?);
    heaps[0].put_image(2, Descriptor::STORAGE_IMAGE, &picture.whole())?;
    let (of_heap, of_view) = (heaps::handle(cx, &prober, &picture, [2, 0])?, prober.texture(&picture, &nearest())?);
    let run = |op, handle: &Handle| {
        prober.run(|commands| {
            bind(&heaps, commands);
            prober.launch(commands, op, handle, &batch);
        })
    };
    run(Op::Fetch, &of_view)?;
    expect_fetched(&batch, &picture)?;
    // Two views have had slots, so the descriptor in the heap has the third.
    cx.expect_fault(run(Op::StoreFormatted, &Handle { value: 3, ..of_heap }), &["`probe`", "bare index"])
}

fn handle_follows_the_bound_heap(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let pictures = [words(&prober, 1)?, words(&prober, 2)?, words(&prober, 3)?];
    let heaps = pictures.iter().map(|picture| heaps_with(&prober, picture)).collect::<Result<Vec<_>>>()?;
    let batches = pictures.iter().map(|picture| every_texel(&prober, picture)).collect::<Result<Vec<_>>>()?;
    let texture = heaps::handle(cx, &prober, &pictures[0], [3, 0])?;
    let fetch = |commands: &Commands, index: usize| {
        bind(&heaps[index], commands);
        prober.launch(commands, Op::Fetch, &texture, &batches[index]);
    };
    let secondary = prober.queue().pool()?.secondary()?;
    secondary.record(Usage::empty(), |commands| fetch(commands, 2))?;
    prober.run(|commands| {
        commands.execute(&[&secondary]);
        fetch(commands, 0);
        fetch(commands, 1);
    })?;
    batches.iter().zip(&pictures).try_for_each(|(batch, picture)| expect_fetched(batch, picture))
}

fn launch_in_a_pass_keeps_its_heap(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let pictures = [words(&prober, 1)?, words(&prober, 2)?];
    let heaps = [heaps_with(&prober, &pictures[0])?, heaps_with(&prober, &pictures[1])?];
    let (texture, batch) = (heaps::handle(cx, &prober, &pictures[0], [3, 0])?, every_texel(&prober, &pictures[0])?);
    let pass = vk::RenderingInfo::default().render_area(vk::Extent2D { width: 1, height: 1 }.into()).layer_count(1);
    // SAFETY: a device with heaps has dynamic rendering, a pass needs no attachment, and it is ended.
    prober.run(|commands| unsafe {
        bind(&heaps[0], commands);
        prober.cmd_begin_rendering(commands.handle(), &pass);
        prober.launch(commands, Op::Fetch, &texture, &batch);
        bind(&heaps[1], commands);
        prober.cmd_end_rendering(commands.handle());
    })?;
    expect_fetched(&batch, &pictures[0])
}

fn handle_follows_the_descriptor(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let pictures = [words(&prober, 1)?, words(&prober, 2)?, words(&prober, 3)?];
    let (heaps, batch) = (heaps_with(&prober, &pictures[0])?, every_texel(&prober, &pictures[0])?);
    let (texture, gate) = (heaps::handle(cx, &prober, &pictures[0], [7, 0])?, prober.timeline()?);
    let commands = prober.record(|commands| {
        bind(&heaps, commands);
        prober.launch(commands, Op::Fetch, &texture, &batch);
    })?;
    for picture in &pictures[..2] {
        heaps[0].put_image(7, Descriptor::SAMPLED_IMAGE, &picture.whole())?;
        prober.queue().execute(&commands)?;
        expect_fetched(&batch, picture)?;
    }
    prober.queue().submit(&[cuvee_client::Batch::of(&commands).wait(&gate, 1)], None)?;
    heaps[0].put_image(7, Descriptor::SAMPLED_IMAGE, &pictures[2].whole())?;
    gate.signal(1)?;
    prober.queue().wait_idle()?;
    expect_fetched(&batch, &pictures[2])
}

fn heap_need_not_stay_mapped(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let picture = words(&prober, 1)?;
    let (heaps, batch) = (heaps_with(&prober, &picture)?, every_texel(&prober, &picture)?);
    let texture = heaps::handle(cx, &prober, &picture, [3, 0])?;
    // SAFETY: each has an allocation of its own, which is mapped, and is not written again.
    heaps.iter().for_each(|heap| unsafe { prober.unmap_memory(heap.buffer.memory().handle()) });
    prober.run(|commands| {
        bind(&heaps, commands);
        prober.launch(commands, Op::Fetch, &texture, &batch);
    })?;
    expect_fetched(&batch, &picture)
}

fn last_pair_of_indices_works(cx: &Context) -> Result<()> {
    let prober = heaps::prober(cx)?;
    let picture = words(&prober, 1)?;
    let (heaps, batch) = (heaps_with(&prober, &picture)?, every_texel(&prober, &picture)?);
    heaps::handle(cx, &prober, &picture, [0, 1])?;
    (2..65_535).try_for_each(|sampler| heaps::combined_index(&prober, 3, sampler).map(drop))?;
    let texture = heaps::handle(cx, &prober, &picture, [3, 0])?;
    expect_eq("the next handle", heaps::combined_index(&prober, 4, 0)?, 0)?;
    cx.expect_message(&["65535", "pairs"])?;
    prober.run(|commands| {
        bind(&heaps, commands);
        prober.launch(commands, Op::Fetch, &texture, &batch);
    })?;
    expect_fetched(&batch, &picture)
}

fn place_without_an_image_is_a_fault(cx: &Context) -> Result<()> {
    let forms = [
        ("empty", [4, 0], "no live texture"),
        ("beyond", [1 << 40, 0], "no live texture"),
        ("overflowing", [u64::MAX, 0], "no live texture"),
        ("destroyed", [5, 0], "no live texture"),
        ("unbound", [3, 0], "no live texture"),
        ("no sampler", [3, 1], "its sampler"),
    ];
    for_each(cx, forms, |&(form, places, fact)| {
        let prober = heaps::prober(cx)?;
        let picture = words(&prober, 1)?;
        let (heaps, batch) = (heaps_with(&prober, &picture)?, every_texel(&prober, &picture)?);
        heaps[0].put_image(5, Descriptor::SAMPLED_IMAGE, &words(&prober, 2)?.whole())?;
        let texture = heaps::handle(cx, &prober, &picture, places)?;
        let outcome = prober.run(|commands| {
            if form != "unbound" {
                bind(&heaps, commands);
            }
            prober.launch(commands, Op::Fetch, &texture, &batch);
        });
        cx.expect_fault(outcome, &["`probe`", fact])
    })
}
