//! Kernels sample Vulkan images. Each expected colour comes from Vulkan's rules, worked out on the CPU.

use vk::{DescriptorType, Filter, ImageViewType as Kind, SamplerAddressMode as Mode};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::{Colour, Format, Number, blend};

pub const CASES: &[Case] = &[
    case!(every_shape_and_level_is_read, Plain, "1D, 2D, 3D and layered images of many sizes, at each mip level."),
    case!(usual_formats_are_read, Plain, "Formats of 8, 16 and 32 bits, with 1, 2 and 4 channels."),
    case!(filters_and_address_modes_apply, Plain, "Both filters with four address modes, in each shape."),
    case!(fetches_beyond_the_edge_are_clamped, Plain, "Integer coordinates are clamped, whatever the address mode."),
    case!(lines_are_fetched_with_any_handle, Plain, "A 1D view takes integer coordinates, with a sampler or without."),
    case!(integer_border_is_an_integer, Plain, "An integer image's white border reads as 1."),
    case!(levels_are_blended_and_clamped, Plain, "The sampler's mipmap mode, bias and limits choose the level."),
    case!(gradients_choose_the_level, Plain, "`tex.grad` takes the level from the longer derivative."),
    case!(offsets_gathers_and_halves_work, Plain, "`tex` with an offset, `tld4`, and half-precision results."),
    case!(unnormalized_coordinates_count_texels, Plain, "Such a sampler works, also on one level of many."),
    case!(cubes_are_sampled_by_direction, Plain, "Cubes and cube arrays have Vulkan's faces, and no seams."),
    case!(view_shows_its_levels_and_layers, Plain, "Level 0 and layer 0 are the view's first, not the image's."),
    case!(view_has_its_own_format, Plain, "A view of a mutable image reads the bytes in the view's format."),
    case!(reordered_channels_are_right_or_refused, Plain, "A cubin never gets wrong pixels from BGRA or a mapping."),
    case!(depth_is_right_or_refused, Plain, "A depth image never gives wrong pixels."),
];

const MODES: [Mode; 4] = [Mode::REPEAT, Mode::MIRRORED_REPEAT, Mode::CLAMP_TO_EDGE, Mode::CLAMP_TO_BORDER];

/// Checks fetches from all of a new image.
fn expect_read(prober: &Prober<'_>, plan: Plan, tolerance: f64) -> Result<()> {
    let picture = Picture::new(prober, plan)?;
    let texture = prober.handle(&picture.whole(), DescriptorType::SAMPLED_IMAGE, None)?;
    prober.expect(Op::Fetch, &texture, &plan.format, &texels_of(&picture), tolerance)
}

fn every_shape_and_level_is_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    // A GPU's tiles change with the size.
    let shapes: [(Kind, &[[u32; 3]]); 5] = [
        (Kind::TYPE_1D, &[[37, 1, 1], [1000, 1, 1]]),
        (Kind::TYPE_2D, &[[1, 1, 1], [5, 3, 1], [64, 9, 1], [37, 23, 1], [33, 45, 1], [130, 70, 1], [20, 300, 1]]),
        (Kind::TYPE_3D, &[[9, 7, 5], [20, 33, 18], [4, 4, 70], [16, 16, 1]]),
        (Kind::TYPE_1D_ARRAY, &[[37, 1, 3], [300, 1, 20]]),
        (Kind::TYPE_2D_ARRAY, &[[37, 23, 1], [5, 3, 7], [37, 23, 3], [30, 150, 4]]),
    ];
    let sizes = shapes.into_iter().flat_map(|(kind, sizes)| sizes.iter().map(move |&size| (kind, size)));
    for_each(
        cx,
        sizes.flat_map(|(kind, size)| [(kind, size, false), (kind, size, true)]),
        |&(kind, size, has_levels)| {
            let plan = Plan::new(Format::RGBA8, kind, size);
            expect_read(&prober, if has_levels { plan.mipmapped() } else { plan }, EXACT)
        },
    )
}

fn usual_formats_are_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    // Hardware takes the sRGB curve from a table.
    let tolerance = |format: &Format| if format.number == Number::Srgb { filter_tolerance(1) } else { EXACT };
    // NVIDIA's CUDA takes another path for some of an image's levels, and has none for a packed format.
    let forms = Format::usual().into_iter().flat_map(|format| [(format, "one level"), (format, "some levels")]);
    for_each(cx, forms, |(format, levels)| {
        if *levels == "one level" {
            return expect_read(&prober, Plan::plane(*format), tolerance(format));
        }
        let picture = Picture::new(&prober, Plan::plane(*format).mipmapped())?;
        let mut view = picture.whole();
        view.subresource_range = view.subresource_range.base_mip_level(1).level_count(2);
        let cause = (format.bits[0] == 10).then_some(&["levels"][..]);
        let texture = prober.handle_unless_refused(&view, DescriptorType::SAMPLED_IMAGE, None, cause)?;
        prober.expect(Op::Fetch, &texture, format, &some_texels(&picture, 1..3, 0..1), tolerance(format))
    })
}

/// Points in and around level 0, in texels, and never close to a texel's edge. An axis that the image lacks, and the
/// layer, are at a texel's centre.
fn points(plan: &Plan) -> Vec<[f64; 3]> {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut along = |axis: usize| match plan.size[axis] as i32 {
        size if axis < plan.axes() => f64::from(rng.i32(-size - 2..2 * size + 2)) + 0.05 + 0.9 * rng.f64(),
        size => f64::from(rng.i32(0..size)) + 0.5,
    };
    (0..400).map(|_| [0, 1, 2].map(&mut along)).collect()
}

fn normalized(plan: &Plan, at: [f64; 3], level: f64) -> Probe {
    Probe::point(at[2] as u32, std::array::from_fn(|axis| at[axis] / f64::from(plan.size[axis])), level)
}

fn filters_and_address_modes_apply(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let shapes = [
        (Kind::TYPE_1D, [11, 1, 1]),
        (Kind::TYPE_2D, [11, 6, 1]),
        (Kind::TYPE_3D, [7, 6, 5]),
        (Kind::TYPE_1D_ARRAY, [11, 1, 3]),
        (Kind::TYPE_2D_ARRAY, [11, 6, 3]),
    ];
    let samplers = || [Filter::NEAREST, Filter::LINEAR].into_iter().flat_map(|filter| MODES.map(|mode| (filter, mode)));
    for_each(
        cx,
        shapes.into_iter().flat_map(|shape| samplers().map(move |it| (shape, it))),
        |&((kind, size), (filter, mode))| {
            let (plan, sampler) = (Plan::new(Format::RGBA8, kind, size), sampler(filter, mode));
            let picture = Picture::new(&prober, plan)?;
            let expect = |at| (normalized(&plan, at, 0.0), picture.levels[0].filtered(&sampler, at));
            let expected: Vec<_> = points(&plan).into_iter().map(expect).collect();
            let tolerance = if filter == Filter::LINEAR { filter_tolerance(plan.axes()) } else { EXACT };
            let texture = prober.texture(&picture, &sampler)?;
            let result = prober.expect(Op::Sample, &texture, &plan.format, &expected, tolerance);
            match result {
                Err(wrong)
                    if cx.has_drivers_handles()
                        && kind == Kind::TYPE_1D
                        && cuvee_client::result_of(&wrong).is_none() =>
                {
                    Err(refused(format_args!("the driver's handle for a 1D view cannot be sampled: {wrong}")))
                }
                result => result,
            }
        },
    )
}

fn fetches_beyond_the_edge_are_clamped(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(Format::RGBA8, Kind::TYPE_2D_ARRAY, [37, 23, 2]))?;
    let outside = [[-1, 3, 0], [37, 3, 0], [5, -9, 1], [5, 30, 1], [5, 5, 2]];
    for_each(cx, MODES.into_iter().flat_map(|mode| outside.map(|at| (mode, at))), |&(mode, at)| {
        let expected = (Probe::at(at.map(|it| it as u32)), picture.levels[0].wrapped(Mode::CLAMP_TO_EDGE, at));
        let texture = prober.texture(&picture, &sampler(Filter::NEAREST, mode))?;
        prober.expect(Op::Fetch, &texture, &Format::RGBA8, &[expected], EXACT)
    })
}

fn lines_are_fetched_with_any_handle(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let line = Plan::new(Format::RGBA8, Kind::TYPE_1D, [70, 1, 1]);
    let layers = Plan::new(Format::WORD, Kind::TYPE_1D_ARRAY, [70, 1, 3]).mipmapped();
    let views = [(line, 0..1, 0), (line.mipmapped(), 0..7, 0), (line.mipmapped(), 1..3, 0), (layers, 0..7, 2)];
    let modes = [None, Some(Mode::CLAMP_TO_EDGE), Some(Mode::CLAMP_TO_BORDER)];
    for_each(cx, (0..views.len()).flat_map(|index| modes.map(|mode| (index, mode))), |&(index, mode)| {
        let ((plan, levels, layer), sampler) = (&views[index], mode.map(|mode| sampler(Filter::NEAREST, mode)));
        let picture = Picture::new(&prober, *plan)?;
        let mut view = picture.whole().view_type(Kind::TYPE_1D);
        let range = view.subresource_range.base_mip_level(levels.start).level_count(levels.len() as u32);
        view.subresource_range = range.base_array_layer(*layer).layer_count(1);
        let descriptor = sampler.map_or(DescriptorType::SAMPLED_IMAGE, |_| DescriptorType::COMBINED_IMAGE_SAMPLER);
        let texture = prober.handle(&view, descriptor, sampler.as_ref())?;
        let mut expected = some_texels(&picture, levels.clone(), *layer..layer + 1);
        prober.expect(Op::Fetch, &texture, &plan.format, &expected, EXACT)?;
        expected.retain(|(probe, _)| probe.at[0] >= 3);
        expected.iter_mut().for_each(|(probe, _)| probe.at[0] -= 3);
        prober.expect(Op::FetchOffset, &texture, &plan.format, &expected, EXACT)
    })
}

fn integer_border_is_an_integer(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let formats = [
        Format::new(vk::Format::R8G8B8A8_UINT, Number::Uint, &[8; 4]),
        Format::new(vk::Format::R32G32B32A32_SINT, Number::Sint, &[32; 4]),
    ];
    for_each(cx, formats, |&format| {
        let picture = Picture::new(&prober, Plan::plane(format))?;
        let sampler = sampler(Filter::NEAREST, Mode::CLAMP_TO_BORDER).border_color(vk::BorderColor::INT_OPAQUE_WHITE);
        let expect = |at| (normalized(&picture.plan, at, 0.0), picture.levels[0].filtered(&sampler, at));
        let expected: Vec<_> = points(&picture.plan).into_iter().map(expect).collect();
        prober.expect(Op::Sample, &prober.texture(&picture, &sampler)?, &format, &expected, 0.0)
    })
}

/// A square whose levels halve exactly.
fn pyramid(prober: &Prober<'_>) -> Result<Picture> {
    Picture::new(prober, Plan::new(Format::RGBA8, Kind::TYPE_2D, [32, 32, 1]).mipmapped())
}

/// The colour in one level of the pyramid, at a point that is given in level 0.
fn in_level(picture: &Picture, sampler: &vk::SamplerCreateInfo<'_>, [x, y, z]: [f64; 3], level: f64) -> Colour {
    picture.levels[level as usize].filtered(sampler, [x / level.exp2(), y / level.exp2(), z])
}

fn levels_are_blended_and_clamped(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = pyramid(&prober)?;
    let limits = [(0.0, 0.0, vk::LOD_CLAMP_NONE), (1.0, 0.0, vk::LOD_CLAMP_NONE), (0.0, 1.25, 3.0)];
    let modes = [vk::SamplerMipmapMode::NEAREST, vk::SamplerMipmapMode::LINEAR];
    for_each(cx, modes.into_iter().flat_map(|mode| limits.map(|it| (mode, it))), |&(mode, (bias, least, most))| {
        let sampler =
            sampler(Filter::LINEAR, Mode::REPEAT).mipmap_mode(mode).mip_lod_bias(bias).min_lod(least).max_lod(most);
        let asked = [-1.0, 0.0, 0.25, 0.75, 1.0, 2.375, 3.625, 5.0, 9.0].into_iter().cycle();
        let expect = |(at, asked): ([f64; 3], f64)| {
            let level = (asked + f64::from(bias)).clamp(least.into(), most.into()).min(5.0);
            let level = if mode == vk::SamplerMipmapMode::NEAREST { level.round() } else { level };
            let [finer, coarser] = [level.floor(), level.ceil()].map(|level| in_level(&picture, &sampler, at, level));
            (normalized(&picture.plan, at, asked), blend(finer, coarser, level.fract()))
        };
        let expected: Vec<_> = points(&picture.plan).into_iter().zip(asked).map(expect).collect();
        prober.expect(Op::Sample, &prober.texture(&picture, &sampler)?, &Format::RGBA8, &expected, filter_tolerance(3))
    })
}

fn gradients_choose_the_level(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let (picture, sampler) = (pyramid(&prober)?, sampler(Filter::LINEAR, Mode::REPEAT));
    let expect = |(index, at): (usize, [f64; 3])| {
        let level = (index % 5) as f64;
        let (long, short) = (level.exp2() as f32 / 32.0, 0.5 / 32.0);
        let gradients = if index % 2 == 0 { [long, 0.0, 0.0, short] } else { [short, 0.0, 0.0, -long] };
        (normalized(&picture.plan, at, 0.0).with(gradients.map(f32::to_bits)), in_level(&picture, &sampler, at, level))
    };
    let expected: Vec<_> = points(&picture.plan).into_iter().enumerate().map(expect).collect();
    prober.expect(Op::Gradient, &prober.texture(&picture, &sampler)?, &Format::RGBA8, &expected, filter_tolerance(2))
}

fn offsets_gathers_and_halves_work(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let (picture, sampler) =
        (Picture::new(&prober, Plan::plane(Format::RGBA8))?, sampler(Filter::LINEAR, Mode::REPEAT));
    let (level, texture) = (&picture.levels[0], prober.texture(&picture, &sampler)?);
    for_each(cx, [Op::SampleBase, Op::Offset, Op::GatherGreen, Op::Halves], |&op| {
        let colour = |[x, y, z]: [f64; 3]| match op {
            Op::Offset => level.filtered(&sampler, [x + 3.0, y - 2.0, z]),
            Op::GatherGreen => [[-0.5, 0.5], [0.5, 0.5], [0.5, -0.5], [-0.5, -0.5]].map(|[right, down]| {
                level.wrapped(Mode::REPEAT, [x + right, y + down, z].map(|it| it.floor() as i64))[1]
            }),
            _ => level.filtered(&sampler, [x, y, z]),
        };
        // At a texel's centre, rounding decides which four are gathered.
        let points = points(&picture.plan)
            .into_iter()
            .filter(|at| at[..2].iter().all(|it| (it.abs().fract() - 0.5).abs() > 0.02));
        let expected: Vec<_> = points.map(|at| (normalized(&picture.plan, at, 0.0), colour(at))).collect();
        prober.expect(op, &texture, &Format::RGBA8, &expected, filter_tolerance(2))
    })
}

fn unnormalized_coordinates_count_texels(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = pyramid(&prober)?;
    for_each(
        cx,
        [0, 1].into_iter().flat_map(|level| [Mode::CLAMP_TO_EDGE, Mode::CLAMP_TO_BORDER].map(|mode| (level, mode))),
        |&(level, mode)| {
            let sampler = sampler(Filter::LINEAR, mode).unnormalized_coordinates(true).max_lod(0.0);
            let mut view = picture.whole();
            view.subresource_range = view.subresource_range.base_mip_level(level).level_count(1);
            let texture = prober.handle(&view, DescriptorType::COMBINED_IMAGE_SAMPLER, Some(&sampler))?;
            let expect = |at| (Probe::point(0, at, 0.0), picture.levels[level as usize].filtered(&sampler, at));
            let expected: Vec<_> = points(&picture.plan).into_iter().map(expect).collect();
            prober.expect(Op::SampleBase, &texture, &Format::RGBA8, &expected, filter_tolerance(2))
        },
    )
}

/// The direction of a point on a face, by the table in Vulkan's "Cube Map Face Selection".
fn direction(face: u32, s: f64, t: f64) -> [f64; 3] {
    [[1.0, -t, -s], [-1.0, -t, s], [s, 1.0, t], [s, -1.0, -t], [s, -t, 1.0], [-s, -t, -1.0]][face as usize]
}

fn cubes_are_sampled_by_direction(cx: &Context) -> Result<()> {
    const SIDE: u32 = 8;
    let prober = Prober::new(cx)?;
    // The image, then the view with its first face and its levels. Each view starts at level 1.
    let views = [
        (Kind::CUBE, 6, Kind::CUBE, 0, 1),
        (Kind::CUBE, 6, Kind::CUBE, 0, 2),
        (Kind::CUBE_ARRAY, 12, Kind::CUBE_ARRAY, 0, 1),
        (Kind::CUBE_ARRAY, 12, Kind::CUBE_ARRAY, 0, 2),
        (Kind::CUBE_ARRAY, 12, Kind::CUBE, 6, 2),
    ];
    for_each(cx, views, |&(kind, faces, view_kind, first, levels)| {
        let picture = Picture::new(&prober, Plan::new(Format::RGBA8, kind, [2 * SIDE, 2 * SIDE, faces]).mipmapped())?;
        let mut view = picture.whole().view_type(view_kind);
        view.subresource_range = view.subresource_range.base_mip_level(1).level_count(levels).base_array_layer(first);
        let (level, centre) = (&picture.levels[1], |index: u32| f64::from(2 * index + 1) / f64::from(SIDE) - 1.0);
        let at_centre = |[x, y, z]: [u32; 3]| {
            (
                Probe::point((z - first) / 6, direction(z % 6, centre(x), centre(y)).map(|it| 3.0 * it), 0.0),
                level.colour([x, y, z]),
            )
        };
        // The right edge of +Z meets the left edge of +X.
        let on_edge = |y| {
            let colour = blend(level.colour([SIDE - 1, y, first + 4]), level.colour([0, y, first]), 0.5);
            (Probe::point(0, direction(4, 0.9999, centre(y)), 0.0), colour)
        };
        let expected: Vec<_> =
            level.places().filter(|at| at[2] >= first).map(at_centre).chain((1..SIDE - 1).map(on_edge)).collect();
        let sampler = sampler(Filter::LINEAR, Mode::CLAMP_TO_EDGE);
        let texture = prober.handle(&view, DescriptorType::COMBINED_IMAGE_SAMPLER, Some(&sampler))?;
        prober.expect(Op::Sample, &texture, &Format::RGBA8, &expected, filter_tolerance(2))
    })
}

fn view_shows_its_levels_and_layers(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let views = [
        (Kind::TYPE_2D, [70, 40, 1], Kind::TYPE_2D, 2..5, 0..1),
        (Kind::TYPE_2D, [70, 40, 1], Kind::TYPE_2D, 0..2, 0..1),
        (Kind::TYPE_2D, [70, 40, 1], Kind::TYPE_2D, 3..4, 0..1),
        (Kind::TYPE_3D, [20, 12, 9], Kind::TYPE_3D, 1..3, 0..9),
        (Kind::TYPE_2D_ARRAY, [70, 40, 5], Kind::TYPE_2D_ARRAY, 0..7, 2..5),
        (Kind::TYPE_2D_ARRAY, [70, 40, 5], Kind::TYPE_2D_ARRAY, 1..4, 1..3),
        (Kind::TYPE_2D_ARRAY, [70, 40, 5], Kind::TYPE_2D_ARRAY, 0..1, 0..5),
        (Kind::TYPE_2D_ARRAY, [70, 40, 5], Kind::TYPE_2D_ARRAY, 2..3, 1..4),
        (Kind::TYPE_2D_ARRAY, [70, 40, 5], Kind::TYPE_2D, 1..2, 3..4),
        (Kind::TYPE_2D_ARRAY, [5, 3, 5], Kind::TYPE_2D, 0..3, 1..2),
        (Kind::TYPE_2D_ARRAY, [3, 1, 3], Kind::TYPE_2D_ARRAY, 0..2, 1..3),
        (Kind::TYPE_2D_ARRAY, [300, 140, 2], Kind::TYPE_2D, 0..9, 1..2),
        (Kind::TYPE_2D_ARRAY, [1100, 7, 3], Kind::TYPE_2D, 0..11, 1..2),
        (Kind::TYPE_1D_ARRAY, [70, 1, 5], Kind::TYPE_1D, 1..3, 3..4),
        (Kind::TYPE_1D_ARRAY, [70, 1, 5], Kind::TYPE_1D_ARRAY, 1..3, 1..4),
    ];
    for_each(cx, views, |(kind, size, view_kind, levels, layers)| {
        let picture = Picture::new(&prober, Plan::new(Format::RGBA8, *kind, *size).mipmapped())?;
        let mut view = picture.whole().view_type(*view_kind);
        view.subresource_range = view.subresource_range.base_mip_level(levels.start).level_count(levels.len() as u32);
        if *kind != Kind::TYPE_3D {
            view.subresource_range =
                view.subresource_range.base_array_layer(layers.start).layer_count(layers.len() as u32);
        }
        let texture = prober.handle(&view, DescriptorType::SAMPLED_IMAGE, None)?;
        prober.expect(
            Op::Fetch,
            &texture,
            &Format::RGBA8,
            &some_texels(&picture, levels.clone(), layers.clone()),
            EXACT,
        )
    })
}

fn view_has_its_own_format(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture =
        Picture::new(&prober, Plan { flags: vk::ImageCreateFlags::MUTABLE_FORMAT, ..Plan::plane(Format::RGBA8) })?;
    let texture = prober.handle(&picture.whole().format(Format::WORD.vk), DescriptorType::SAMPLED_IMAGE, None)?;
    let as_word =
        |colour: Colour| [u32::from_le_bytes(colour.map(|it| (it * 255.0).round() as u8)).into(), 0.0, 0.0, 1.0];
    let expected: Vec<_> = texels_of(&picture).into_iter().map(|(probe, colour)| (probe, as_word(colour))).collect();
    prober.expect(Op::Fetch, &texture, &Format::WORD, &expected, 0.0)?;
    prober.expect(Op::Fetch, &prober.texture(&picture, &nearest())?, &Format::RGBA8, &texels_of(&picture), EXACT)
}

fn reordered_channels_are_right_or_refused(cx: &Context) -> Result<()> {
    use vk::ComponentSwizzle as From;
    let mut prober = Prober::new(cx)?;
    prober.kernel = prober.machine_code()?.function("probe")?;
    let mapped = vk::ComponentMapping { r: From::A, g: From::G, b: From::R, a: From::B };
    for_each(cx, ["BGRA", "mapped"], |&form| {
        let (vk, mapping, order) = match form {
            "BGRA" => (vk::Format::B8G8R8A8_UNORM, Default::default(), [2, 1, 0, 3]),
            _ => (Format::RGBA8.vk, mapped, [3, 1, 0, 2]),
        };
        let picture = Picture::new(&prober, Plan::plane(Format { vk, ..Format::RGBA8 }))?;
        let cause = (cx.target == Target::Cuda).then_some(&["`probe`", "no PTX", "reorders the channels"][..]);
        let view = picture.whole().components(mapping);
        let texture = prober.handle_unless_refused(&view, DescriptorType::SAMPLED_IMAGE, None, cause)?;
        let reorder = |(probe, colour): (Probe, Colour)| (probe, order.map(|channel: usize| colour[channel]));
        let expected: Vec<_> = texels_of(&picture).into_iter().map(reorder).collect();
        prober.expect(Op::Fetch, &texture, &Format::RGBA8, &expected, EXACT)
    })
}

fn depth_is_right_or_refused(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let formats = [
        Format::new(vk::Format::D16_UNORM, Number::Unorm, &[16]),
        Format::new(vk::Format::D32_SFLOAT, Number::Float, &[32]),
    ];
    for_each(cx, formats, |&format| {
        let plan = Plan::new(format, Kind::TYPE_2D, [512, 270, 1])
            .mipmapped()
            .with(vk::ImageUsageFlags::DEPTH_STENCIL_ATTACHMENT);
        let picture = Picture::new(&prober, plan)?;
        let cause = Some(&["cannot be shared"][..]);
        let texture = prober.handle_unless_refused(&picture.whole(), DescriptorType::SAMPLED_IMAGE, None, cause)?;
        prober.expect(Op::Fetch, &texture, &format, &texels_of(&picture), EXACT)?;
        // A GPU may clear depth without writing its texels.
        let (clear, range) =
            (vk::ClearDepthStencilValue { depth: 1.0, stencil: 0 }, [picture.whole().subresource_range]);
        // SAFETY: the image is in the general layout, and outlives the run.
        prober.run(|commands| unsafe {
            prober.cmd_clear_depth_stencil_image(
                commands.handle(),
                *picture.image,
                vk::ImageLayout::GENERAL,
                &clear,
                &range,
            )
        })?;
        let cleared: Vec<_> = texels_of(&picture).into_iter().map(|(probe, _)| (probe, [1.0, 0.0, 0.0, 1.0])).collect();
        prober.expect(Op::Fetch, &texture, &format, &cleared, 0.0)
    })
}
