//! The images and samplers that games give to upscalers. Each is read rightly, or gets no handle.

use vk::{
    DescriptorType as Descriptor, Filter, Format as F, ImageUsageFlags as Uses, ImageViewType as Kind,
    SamplerAddressMode as Mode,
};

use super::prelude::*;
use crate::support::blocks::{self, Palette};
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::{Colour, Format, Level, Number};

pub const CASES: &[Case] = &[
    case!(packed_floats_are_read_and_written, Plain, "`B10G11R11` is fetched, and stored as components and as bytes."),
    case!(packed_floats_have_their_range, Plain, "Each normal number is kept, a negative one is 0, and others round."),
    case!(depth_beside_a_stencil_is_read, Plain, "A view of the depth of `D24S8` or `D32S8` gives that depth."),
    case!(compressed_formats_are_read, Plain, "BC1 to BC7, sRGB and signed too, give their blocks' end points."),
    case!(compressed_texels_are_interpolated, Plain, "They give the colours between those, and the fixed ones."),
    case!(compressed_volumes_are_read, Plain, "Each plane of a 3D image has blocks of its own."),
    case!(compressed_images_have_any_shape, Plain, "Tiny, tall and wide ones are read, in each level and layer."),
    case!(compressed_images_may_be_writable, Plain, "So is one whose blocks other views may write as texels."),
    case!(formats_are_filtered, Plain, "Packed floats, depth and BC formats take a linear filter."),
    case!(formats_are_gathered, Plain, "`tld4` takes four of their texels, across the edges of blocks too."),
    case!(formats_have_levels_and_layers, Plain, "A view of some of their levels and layers shows just those."),
    case!(filters_may_differ, Plain, "A sampler magnifies with one filter, and minifies with the other."),
    case!(level_of_detail_chooses_the_filter, Plain, "It does so after the bias and limits, on a single level too."),
    case!(read_only_layout_is_read, Plain, "An attachment is read after a transition to the layout for sampling."),
];

const PACKED_FLOATS: Format = Format::new(F::B10G11R11_UFLOAT_PACK32, Number::Float, &[11, 11, 10]);

const DEPTHS: [Format; 5] = [
    Format::new(F::D16_UNORM, Number::Unorm, &[16]),
    Format::new(F::X8_D24_UNORM_PACK32, Number::Unorm, &[24]),
    Format::new(F::D32_SFLOAT, Number::Float, &[32]),
    Format::new(F::D24_UNORM_S8_UINT, Number::Unorm, &[24]),
    Format::new(F::D32_SFLOAT_S8_UINT, Number::Float, &[32]),
];

const TWO_FILTERS: [[Filter; 2]; 2] = [[Filter::LINEAR, Filter::NEAREST], [Filter::NEAREST, Filter::LINEAR]];

fn all_formats() -> impl Iterator<Item = Format> {
    [PACKED_FLOATS].into_iter().chain(DEPTHS).chain(blocks::FORMATS)
}

/// Depth is an attachment, as in a game, since a GPU may keep that in another way.
fn plan(format: Format, kind: Kind, size: [u32; 3]) -> Plan {
    Plan::new(format, kind, size).with(if format.is_depth() { Uses::DEPTH_STENCIL_ATTACHMENT } else { Uses::empty() })
}

/// How far one texel of a random picture may be off.
fn tolerance(format: &Format) -> f64 {
    if format.is_compressed() { blocks::tolerance(format, Palette::Ends) } else { EXACT }
}

/// A refusal has to name what kind of format it is for, or for a compressed one that the view has only some levels.
fn handle(
    prober: &Prober<'_>,
    format: &Format,
    view: &vk::ImageViewCreateInfo<'_>,
    sampler: Option<&vk::SamplerCreateInfo<'_>>,
) -> Result<Handle> {
    let cause = match format {
        _ if format.is_compressed() => "levels",
        _ if format.has_stencil() => "stencil",
        _ if format.is_depth() => "depth",
        _ => "B10G11R11",
    };
    let descriptor = sampler.map_or(Descriptor::SAMPLED_IMAGE, |_| Descriptor::COMBINED_IMAGE_SAMPLER);
    prober.handle_unless_refused(view, descriptor, sampler, Some(&[cause]))
}

/// Fetches from each level.
fn expect_read(prober: &Prober<'_>, picture: &Picture, tolerance: f64) -> Result<()> {
    let format = &picture.plan.format;
    prober.expect(Op::Fetch, &handle(prober, format, &picture.whole(), None)?, format, &texels_of(picture), tolerance)
}

/// A point near each texel, with its probe. None is where rounding would decide which texels are read.
fn points(level: &Level, asked: f64) -> impl Iterator<Item = (Probe, [f64; 3])> + use<> {
    let size = level.size.map(f64::from);
    level.places().map(move |[x, y, _]| {
        let at = [f64::from(x) + 0.25, f64::from(y) + 0.875, 0.5];
        (Probe::point(0, [0, 1, 2].map(|axis| at[axis] / size[axis]), asked), at)
    })
}

fn packed_floats_are_read_and_written(cx: &Context) -> Result<()> {
    let (prober, format) = (Prober::new(cx)?, PACKED_FLOATS);
    let picture = Picture::new(&prober, Plan::plane(format).with(Uses::STORAGE))?;
    expect_read(&prober, &picture, 0.0)?;

    let surface = prober.surface(&picture.whole())?;
    let [first, second] =
        [7, 8].map(|seed| Level::random(&format, picture.plan.size, &mut fastrand::Rng::with_seed(seed)));
    let components = first.places().map(|at| Probe::at(at).with(first.colour(at).map(|it| format.word(it))));
    prober.probe(Op::StoreFormatted, &surface, &components.collect::<Vec<_>>())?;
    picture.expect(std::slice::from_ref(&first))?;

    let words = |level: &Level| -> Vec<_> {
        level.bytes.as_chunks().0.iter().map(|&word| [u32::from_le_bytes(word), 0, 0, 0]).collect()
    };
    let bytes = second.places().zip(words(&second)).map(|([x, y, _], word)| Probe::at([4 * x, y, 0]).with(word));
    let probes: Vec<_> = bytes.collect();
    expect_same("what was loaded", &prober.probe(Op::Load, &surface, &probes)?, &words(&first))?;
    prober.probe(Op::Store, &surface, &probes)?;
    picture.expect(&[second])
}

fn packed_floats_have_their_range(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(PACKED_FLOATS, Kind::TYPE_2D, [32, 30, 1]).with(Uses::STORAGE))?;
    let (texture, surface) =
        (handle(&prober, &PACKED_FLOATS, &picture.whole(), None)?, prober.surface(&picture.whole())?);
    // A row is an exponent, and a column the five digits that blue has. Red and green have a sixth.
    let number = |[x, y, _]: [u32; 3], more: f64| (1.0 + (f64::from(x) + more) / 32.0) * 2f64.powi(y as i32 - 14);
    let exact = |at| [number(at, 0.0), number(at, 0.5), number(at, 0.0), 1.0];
    let places = || picture.levels[0].places();
    let store = |colour: &dyn Fn([u32; 3]) -> Colour| {
        let probe = |at| Probe::at(at).with(colour(at).map(|it| PACKED_FLOATS.word(it)));
        prober.probe(Op::StoreFormatted, &surface, &places().map(probe).collect::<Vec<_>>())
    };
    let expect = |colour: &dyn Fn([u32; 3]) -> Colour| {
        let expected: Vec<_> = places().map(|at| (Probe::at(at), colour(at))).collect();
        prober.expect(Op::Fetch, &texture, &PACKED_FLOATS, &expected, 0.0)
    };
    store(&exact)?;
    expect(&exact)?;
    store(&|at| exact(at).map(|it| -it))?;
    expect(&|_| [0.0, 0.0, 0.0, 1.0])?;

    // Vulkan lets a number between two others become either. The last has infinity above it.
    store(&|at| [number(at, 0.3); 4])?;
    let found = prober.probe(Op::Fetch, &texture, &places().map(Probe::at).collect::<Vec<_>>())?;
    for (at, words) in places().zip(found) {
        for (word, step) in words.into_iter().zip([0.5, 0.5, 1.0]) {
            let (found, neighbours) = (PACKED_FLOATS.value(word).min(65536.0), [number(at, 0.0), number(at, step)]);
            ensure!(neighbours.contains(&found), "{} became {found}, and not one of {neighbours:?}", number(at, 0.3));
        }
    }
    Ok(())
}

fn depth_beside_a_stencil_is_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    for_each(cx, DEPTHS.into_iter().filter(Format::has_stencil), |&format| {
        // The tolerance is two steps of 24 bits, so that any of the stencil's would show.
        expect_read(&prober, &Picture::new(&prober, plan(format, Kind::TYPE_2D, [130, 70, 1]))?, 2f64.powi(-23))
    })
}

fn compressed_formats_are_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    // Each level ends in blocks that it does not fill.
    for_each(cx, blocks::FORMATS, |format| {
        expect_read(&prober, &Picture::new(&prober, Plan::plane(*format).mipmapped())?, tolerance(format))
    })
}

fn compressed_texels_are_interpolated(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    for_each(cx, blocks::FORMATS, |format| {
        let plan = Plan::plane(*format);
        let level = blocks::level(format, plan.size, Palette::Whole, &mut fastrand::Rng::with_seed(6));
        let expected: Vec<_> = level.places().map(|at| (Probe::at(at), level.colour(at))).collect();
        let picture = Picture::empty(&prober, plan)?.holding(vec![level])?;
        let texture = handle(&prober, format, &picture.whole(), None)?;
        prober.expect(Op::Fetch, &texture, format, &expected, blocks::tolerance(format, Palette::Whole))
    })
}

fn compressed_volumes_are_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let is_chosen = |format: &Format| matches!(format.vk, F::BC1_RGBA_UNORM_BLOCK | F::BC7_UNORM_BLOCK);
    for_each(cx, blocks::FORMATS.into_iter().filter(is_chosen), |format| {
        let picture = Picture::new(&prober, Plan::new(*format, Kind::TYPE_3D, [22, 13, 6]).mipmapped())?;
        expect_read(&prober, &picture, tolerance(format))
    })
}

/// One format for each size of block.
fn two_block_sizes() -> impl Iterator<Item = Format> {
    blocks::FORMATS.into_iter().filter(|format| matches!(format.vk, F::BC1_RGBA_UNORM_BLOCK | F::BC3_UNORM_BLOCK))
}

fn compressed_images_have_any_shape(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    // A GPU's tiles change with the count of blocks, which a level does not simply halve.
    let sizes =
        [[1, 1, 1], [5, 3, 2], [64, 33, 2], [36, 66, 3], [20, 130, 2], [12, 260, 2], [9, 2100, 2], [2100, 9, 2]];
    let forms = two_block_sizes().flat_map(|format| sizes.map(|size| (format, size)));
    for_each(cx, forms, |(format, size)| {
        let plan = Plan::new(*format, Kind::TYPE_2D_ARRAY, *size);
        [plan, plan.mipmapped()]
            .into_iter()
            .try_for_each(|plan| expect_read(&prober, &Picture::new(&prober, plan)?, tolerance(format)))
    })
}

fn compressed_images_may_be_writable(cx: &Context) -> Result<()> {
    use vk::ImageCreateFlags as Flags;
    let prober = Prober::new(cx)?;
    let flags = Flags::MUTABLE_FORMAT | Flags::BLOCK_TEXEL_VIEW_COMPATIBLE | Flags::EXTENDED_USAGE;
    let uses = [Uses::SAMPLED, Uses::STORAGE, Uses::COLOR_ATTACHMENT];
    for_each(cx, two_block_sizes().flat_map(|format| uses.map(|usage| (format, usage))), |(format, usage)| {
        let plan = Plan::new(*format, Kind::TYPE_2D_ARRAY, [70, 141, 2]).mipmapped().with(*usage);
        let picture = Picture::new(&prober, Plan { flags, ..plan })?;
        let mut sampled = vk::ImageViewUsageCreateInfo::default().usage(Uses::SAMPLED);
        let texture = handle(&prober, format, &picture.whole().push_next(&mut sampled), None)?;
        prober.expect(Op::Fetch, &texture, format, &texels_of(&picture), tolerance(format))
    })
}

fn formats_are_filtered(cx: &Context) -> Result<()> {
    let (prober, sampler) = (Prober::new(cx)?, sampler(Filter::LINEAR, Mode::REPEAT));
    for_each(cx, all_formats(), |format| {
        let adapter = prober.adapter();
        // SAFETY: a plain query.
        let support = unsafe { adapter.instance.get_physical_device_format_properties(adapter.handle, format.vk) };
        let filters = support.optimal_tiling_features.contains(vk::FormatFeatureFlags::SAMPLED_IMAGE_FILTER_LINEAR);
        require(filters, "the driver cannot filter the format")?;
        let picture = Picture::new(&prober, plan(*format, Kind::TYPE_2D, [37, 23, 1]))?;
        let (level, texture) = (&picture.levels[0], handle(&prober, format, &picture.whole(), Some(&sampler))?);
        let expected: Vec<_> = points(level, 0.0).map(|(probe, at)| (probe, level.filtered(&sampler, at))).collect();
        // Signed colours lie up to 2 apart.
        let is_signed = format.number == Number::Snorm || format.vk == F::BC6H_SFLOAT_BLOCK;
        let filtering = filter_tolerance(if is_signed { 4 } else { 2 });
        prober.expect(Op::Sample, &texture, format, &expected, tolerance(format) + filtering)
    })
}

fn formats_are_gathered(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    for_each(cx, all_formats(), |format| {
        let picture = Picture::new(&prober, plan(*format, Kind::TYPE_2D, [37, 23, 1]))?;
        let (level, texture) = (&picture.levels[0], handle(&prober, format, &picture.whole(), Some(&nearest()))?);
        let gathered = |[x, y, z]: [f64; 3]| {
            [[-0.5, 0.5], [0.5, 0.5], [0.5, -0.5], [-0.5, -0.5]].map(|[right, down]| {
                level.wrapped(Mode::CLAMP_TO_EDGE, [x + right, y + down, z].map(|it| it.floor() as i64))[0]
            })
        };
        let expected: Vec<_> = points(level, 0.0).map(|(probe, at)| (probe, gathered(at))).collect();
        prober.expect(Op::GatherRed, &texture, format, &expected, tolerance(format))
    })
}

fn formats_have_levels_and_layers(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let forms = all_formats().flat_map(|format| [(format, "all levels or one"), (format, "some levels")]);
    for_each(cx, forms, |(format, levels)| {
        let picture = Picture::new(&prober, plan(*format, Kind::TYPE_2D_ARRAY, [70, 41, 4]).mipmapped())?;
        let array = Kind::TYPE_2D_ARRAY;
        let parts = match *levels {
            "some levels" => vec![(array, 1..4, 1..3)],
            _ => vec![(array, 0..7, 0..4), (array, 0..7, 1..3), (Kind::TYPE_2D, 2..3, 3..4)],
        };
        parts.into_iter().try_for_each(|(kind, levels, layers)| {
            let mut view = picture.whole().view_type(kind);
            let range = view.subresource_range.base_mip_level(levels.start).level_count(levels.end - levels.start);
            view.subresource_range = range.base_array_layer(layers.start).layer_count(layers.end - layers.start);
            let texture = handle(&prober, format, &view, None)?;
            prober.expect(Op::Fetch, &texture, format, &some_texels(&picture, levels, layers), tolerance(format))
        })
    })
}

/// Checks that each of the levels of detail that `filters` names is sampled with the filter beside it.
fn expect_filters(
    prober: &Prober<'_>,
    picture: &Picture,
    both: &vk::SamplerCreateInfo<'_>,
    filters: &[(f64, Filter)],
) -> Result<()> {
    let (descriptor, cause) = (Descriptor::COMBINED_IMAGE_SAMPLER, Some(&["different filters"][..]));
    let texture = prober.handle_unless_refused(&picture.whole(), descriptor, Some(both), cause)?;
    let expect = |&(asked, filter): &(f64, Filter)| {
        let level = &picture.levels[(asked.round() as usize).min(picture.levels.len() - 1)];
        points(level, asked).map(move |(probe, at)| (probe, level.filtered(&sampler(filter, Mode::REPEAT), at)))
    };
    // Neighbouring threads take different filters.
    let mut expected: Vec<_> = filters.iter().flat_map(expect).collect();
    fastrand::Rng::with_seed(9).shuffle(&mut expected);
    prober.expect(Op::Sample, &texture, &Format::RGBA8, &expected, filter_tolerance(2))
}

fn filters_may_differ(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(Format::RGBA8, Kind::TYPE_2D, [16, 16, 1]).mipmapped())?;
    for_each(cx, TWO_FILTERS, |&[magnifying, minifying]| {
        let both = sampler(magnifying, Mode::REPEAT).min_filter(minifying);
        expect_filters(&prober, &picture, &both, &[(-1.0, magnifying), (0.0, magnifying), (1.0, minifying)])
    })
}

fn level_of_detail_chooses_the_filter(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(Format::RGBA8, Kind::TYPE_2D, [16, 16, 1]))?;
    for_each(cx, TWO_FILTERS, |&[magnifying, minifying]| {
        let both = sampler(magnifying, Mode::REPEAT).min_filter(minifying);
        let samplers = [
            (both, [(0.0, magnifying), (2.0, minifying)]),
            (both.mip_lod_bias(1.0), [(-1.5, magnifying), (0.0, minifying)]),
            (both.mip_lod_bias(-1.0), [(0.75, magnifying), (2.0, minifying)]),
            // This is how Vulkan's specification gives OpenGL's filters that have no mipmaps.
            (both.max_lod(0.25), [(0.0, magnifying), (3.0, minifying)]),
            (both.max_lod(0.0), [(0.0, magnifying), (3.0, magnifying)]),
            (both.min_lod(1.0), [(0.0, minifying), (3.0, minifying)]),
        ];
        samplers.iter().try_for_each(|(both, filters)| expect_filters(&prober, &picture, both, filters))
    })
}

fn read_only_layout_is_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture =
        Picture::new(&prober, Plan::new(Format::RGBA8, Kind::TYPE_2D, [512, 256, 1]).with(Uses::COLOR_ATTACHMENT))?;
    let (texture, range) = (prober.texture(&picture, &nearest())?, picture.whole().subresource_range);
    let probes: Vec<_> = picture.levels[0].places().step_by(101).map(Probe::at).collect();
    let (batch, colour) = (prober.batch(&probes)?, [0.0, 1.0, 0.0, 1.0]);
    let transition = [vk::ImageMemoryBarrier::default()
        .image(*picture.image)
        .old_layout(vk::ImageLayout::GENERAL)
        .new_layout(vk::ImageLayout::SHADER_READ_ONLY_OPTIMAL)
        .src_access_mask(Access::TRANSFER_WRITE)
        .dst_access_mask(Access::SHADER_READ)
        .subresource_range(range)];
    prober.run(|commands| {
        let (buffer, clear) = (commands.handle(), vk::ClearColorValue { float32: colour });
        // SAFETY: the image is in the general layout, and outlives the run.
        unsafe {
            prober.cmd_clear_color_image(buffer, *picture.image, vk::ImageLayout::GENERAL, &clear, &[range]);
            prober.cmd_pipeline_barrier(
                buffer,
                Stage::TRANSFER,
                Stage::ALL_COMMANDS,
                Default::default(),
                &[],
                &[],
                &transition,
            );
        }
        prober.launch(commands, Op::Fetch, &texture, &batch);
    })?;
    expect_same("what was fetched", &batch.results.read::<[f32; 4]>()?, &vec![colour; probes.len()])
}
