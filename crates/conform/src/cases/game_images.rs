//! The images and samplers that games give to upscalers. Each is read rightly, or gets no handle.

use vk::{DescriptorType as Descriptor, Filter, Format as F, ImageUsageFlags as Uses, ImageViewType as Kind};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::{Colour, Format, Level, Number};

pub const CASES: &[Case] = &[
    case!(packed_floats_are_read_and_written, Plain, "`B10G11R11` is fetched, and stored as components and as bytes."),
    case!(depth_beside_a_stencil_is_read, Plain, "A view of the depth of `D24S8` or `D32S8` gives that depth."),
    case!(compressed_formats_are_read, Plain, "BC1, BC4, BC5 and BC7 give the colours of their blocks."),
    case!(filters_may_differ, Plain, "A sampler magnifies with one filter, and minifies with the other."),
    case!(read_only_layout_is_read, Plain, "An attachment is read after a transition to the layout for sampling."),
];

fn texture(prober: &Prober<'_>, picture: &Picture, cause: &str) -> Result<Handle> {
    prober.handle_unless_refused(&picture.whole(), Descriptor::SAMPLED_IMAGE, None, Some(&[cause]))
}

fn packed_floats_are_read_and_written(cx: &Context) -> Result<()> {
    let (prober, format) = (Prober::new(cx)?, Format::new(F::B10G11R11_UFLOAT_PACK32, Number::Float, &[11, 11, 10]));
    let picture = Picture::new(&prober, Plan::plane(format).with(Uses::STORAGE))?;
    prober.expect(Op::Fetch, &texture(&prober, &picture, "B10G11R11")?, &format, &texels_of(&picture), 0.0)?;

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

fn depth_beside_a_stencil_is_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let formats = [
        Format::new(F::D24_UNORM_S8_UINT, Number::Unorm, &[24]),
        Format::new(F::D32_SFLOAT_S8_UINT, Number::Float, &[32]),
    ];
    for_each(cx, formats, |&format| {
        let plan = Plan::new(format, Kind::TYPE_2D, [130, 70, 1]).with(Uses::DEPTH_STENCIL_ATTACHMENT);
        let picture = Picture::new(&prober, plan)?;
        prober.expect(Op::Fetch, &texture(&prober, &picture, "stencil")?, &format, &texels_of(&picture), EXACT)
    })
}

/// A random block, with the colours of its two end points. Its texels take those in turn, so that no decoder has to
/// interpolate, which each may round in its own way.
fn block(format: F, rng: &mut fastrand::Rng) -> (Vec<u8>, [Colour; 2]) {
    let in_turn = |bits: u32, second: u64| (0..8).fold(0, |indices, pair| indices | second << ((2 * pair + 1) * bits));
    let mut channel = || {
        let ends = [rng.u8(..), rng.u8(..)];
        ([&ends, &in_turn(3, 1).to_le_bytes()[..6]].concat(), ends.map(|end| f64::from(end) / 255.0))
    };
    match format {
        F::BC4_UNORM_BLOCK => {
            let (bytes, red) = channel();
            (bytes, red.map(|red| [red, 0.0, 0.0, 1.0]))
        }
        F::BC5_UNORM_BLOCK => {
            let [(first, red), (second, green)] = [channel(), channel()];
            ([first, second].concat(), [0, 1].map(|end| [red[end], green[end], 0.0, 1.0]))
        }
        F::BC1_RGB_UNORM_BLOCK => {
            let ends = [rng.u16(..), rng.u16(..)];
            let colour = |end: u16| {
                [f64::from(end >> 11) / 31.0, f64::from(end >> 5 & 63) / 63.0, f64::from(end & 31) / 31.0, 1.0]
            };
            (
                (u64::from(ends[0]) | u64::from(ends[1]) << 16 | in_turn(2, 1) << 32).to_le_bytes().into(),
                ends.map(colour),
            )
        }
        // BC7's mode 6: seven bits for each end of each channel, the ends' lowest bits, and indices of four bits. The
        // first index has only three, and the second end's lowest bit lies where its fourth would.
        _ => {
            let ends: [u8; 8] = std::array::from_fn(|_| rng.u8(..128));
            let fields = ends.iter().rev().fold(0, |bits, &end| bits << 7 | u128::from(end));
            let colour = |end: usize| std::array::from_fn(|channel| f64::from(2 * ends[2 * channel + end]) / 255.0);
            ((1 << 6 | fields << 7 | u128::from(in_turn(4, 15)) << 64).to_le_bytes().into(), [0, 1].map(colour))
        }
    }
}

fn compressed_formats_are_read(cx: &Context) -> Result<()> {
    const SIZE: [u32; 3] = [20, 12, 1];
    let prober = Prober::new(cx)?;
    for_each(cx, [F::BC1_RGB_UNORM_BLOCK, F::BC4_UNORM_BLOCK, F::BC5_UNORM_BLOCK, F::BC7_UNORM_BLOCK], |&vk| {
        let (format, mut rng) = (Format::new(vk, Number::Unorm, &[]), fastrand::Rng::with_seed(6));
        let (blocks, ends): (Vec<_>, Vec<_>) = (0..SIZE[0] * SIZE[1] / 16).map(|_| block(vk, &mut rng)).unzip();
        let level =
            Level::new(SIZE, blocks.concat(), |[x, y, _]| ends[(y / 4 * SIZE[0] / 4 + x / 4) as usize][x as usize % 2]);
        let picture = Picture::empty(&prober, Plan::new(format, Kind::TYPE_2D, SIZE))?.holding(vec![level])?;
        // A decoder may widen five bits to eight first.
        prober.expect(Op::Fetch, &texture(&prober, &picture, "compressed")?, &format, &texels_of(&picture), 1.0 / 255.0)
    })
}

fn filters_may_differ(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(Format::RGBA8, Kind::TYPE_2D, [16, 16, 1]).mipmapped())?;
    for_each(cx, [[Filter::LINEAR, Filter::NEAREST], [Filter::NEAREST, Filter::LINEAR]], |&filters| {
        let mode = vk::SamplerAddressMode::REPEAT;
        let (both, descriptor) = (sampler(filters[0], mode).min_filter(filters[1]), Descriptor::COMBINED_IMAGE_SAMPLER);
        let texture =
            prober.handle_unless_refused(&picture.whole(), descriptor, Some(&both), Some(&["different filters"]))?;
        // Level 0 is magnified, and any above it is minified.
        let expect = |(number, [x, y, _]): (usize, [u32; 3])| {
            let (level, at) = (&picture.levels[number], [f64::from(x) + 0.25, f64::from(y) + 0.875, 0.5]);
            let probe = Probe::point(0, at.map(|it| it / f64::from(level.size[0])), number as f64);
            (probe, level.filtered(&sampler(filters[number], mode), at))
        };
        let places = [0, 1].into_iter().flat_map(|number| picture.levels[number].places().map(move |at| (number, at)));
        prober.expect(
            Op::Sample,
            &texture,
            &Format::RGBA8,
            &places.map(expect).collect::<Vec<_>>(),
            filter_tolerance(2),
        )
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
