//! A kernel sees a texel's components as a shader would: in the view's order, and with Vulkan's values for missing ones.

use vk::{ComponentSwizzle as From, DescriptorType as Descriptor, Format as F, ImageViewType as Kind};

use super::prelude::*;
use crate::support::picture::{Picture, Plan};
use crate::support::probe::*;
use crate::support::texels::{Colour, Format, Number};

pub const CASES: &[Case] = &[
    case!(missing_ones_have_defaults, Plain, "Every kind of read gives 0 for a missing colour, and 1 for alpha."),
    case!(reversed_formats_are_read, Plain, "Every kind of read gives red first, where blue is first in memory."),
    case!(mappings_apply, Plain, "A view can take each component from any channel, or from 0 or 1."),
    case!(borders_follow_the_format, Plain, "A border has the format's components, and is mapped like a texel."),
    case!(reversed_formats_are_stored, Plain, "`sust.p` of 1, 2 and 4 components puts each in its channel."),
    case!(handles_may_come_late, Plain, "Threads take unlike handles from a buffer, which changes after recording."),
    case!(fatbins_see_the_same, Plain, "A fatbin that has PTX reads as that PTX does."),
    case!(cache_blobs_see_the_same, Plain, "So does a module that was made from its cache.").only(Api::Nv),
    case!(large_blocks_still_fit, Cuda, "A kernel that samples keeps the block size that its machine code allows."),
    case!(cubin_reads_alpha_or_is_warned, Plain, "A cubin reads a missing alpha as 1, or the program is told."),
    case!(late_cubin_is_right_or_refused, Plain, "A cubin that comes after a BGRA handle never misreads it."),
];

const BGRA8: Format = Format { vk: F::B8G8R8A8_UNORM, ..Format::RGBA8 };
const RED8: Format = Format::new(F::R8_UNORM, Number::Unorm, &[8]);

const SAME: [From; 4] = [From::IDENTITY; 4];
const SOURCES: [From; 6] = [From::R, From::G, From::B, From::A, From::ZERO, From::ONE];

/// An image, seen through a component mapping.
struct Seen {
    picture: Picture,
    mapping: [From; 4],
}

impl Seen {
    fn new(prober: &Prober<'_>, format: Format, mapping: [From; 4]) -> Result<Self> {
        Ok(Self { picture: Picture::new(prober, Plan::new(format, Kind::TYPE_2D, [8, 4, 1]))?, mapping })
    }

    fn texture(&self, prober: &Prober<'_>, sampler: &vk::SamplerCreateInfo<'_>) -> Result<Handle> {
        let [r, g, b, a] = self.mapping;
        let view = self.picture.whole().components(vk::ComponentMapping { r, g, b, a });
        prober.handle(&view, Descriptor::COMBINED_IMAGE_SAMPLER, Some(sampler))
    }

    /// Vulkan's "Conversion to RGBA" and "Component Swizzle".
    fn mapped(&self, [r, g, b, a]: Colour) -> Colour {
        let has = |channel| channel < self.picture.plan.format.bits.len();
        let values =
            [r, if has(1) { g } else { 0.0 }, if has(2) { b } else { 0.0 }, if has(3) { a } else { 1.0 }, 0.0, 1.0];
        std::array::from_fn(|own| values[SOURCES.iter().position(|&it| it == self.mapping[own]).unwrap_or(own)])
    }

    fn colour(&self, x: u32, y: u32) -> Colour {
        let mut colour = self.picture.levels[0].colour([x, y, 0]);
        let format = self.picture.plan.format.vk;
        if matches!(format, F::B8G8R8A8_UNORM | F::B8G8R8A8_SRGB | F::B8G8R8A8_UINT | F::A2R10G10B10_UNORM_PACK32) {
            colour.swap(0, 2);
        }
        self.mapped(colour)
    }

    /// What `op` gives for each texel that has neighbours to its right and below.
    fn expected(&self, op: Op, layer: u32) -> Vec<(Probe, Colour)> {
        let expect = |[x, y, _]: [u32; 3]| {
            let near = |right: f64, down: f64| {
                Probe::point(layer, [(f64::from(x) + right) / 8.0, (f64::from(y) + down) / 4.0, 0.0], 0.0)
            };
            let gathered = |component: usize| {
                let texels = [[0, 1], [1, 1], [1, 0], [0, 0]].map(|[right, down]| self.colour(x + right, y + down));
                (near(1.0, 1.0), texels.map(|texel| texel[component]))
            };
            match op {
                Op::Fetch => (Probe::at([x, y, 0]), self.colour(x, y)),
                Op::Offset => (near(0.5 - 3.0, 0.5 + 2.0), self.colour(x, y)),
                Op::Guarded if layer != 0 => gathered(0),
                Op::GatherRed => gathered(0),
                Op::GatherGreen => gathered(1),
                Op::GatherBlue => gathered(2),
                Op::GatherAlpha => gathered(3),
                _ => (near(0.5, 0.5), self.colour(x, y)),
            }
        };
        self.picture.levels[0].places().filter(|at| at[0] < 7 && at[1] < 3).map(expect).collect()
    }

    fn expect_every_read(&self, prober: &Prober<'_>) -> Result<()> {
        use Op::*;
        let (format, texture) = (&self.picture.plan.format, self.texture(prober, &nearest())?);
        let tolerance = match (format.number, format.bits[0]) {
            // Hardware takes the sRGB curve from a table.
            (Number::Srgb, _) => filter_tolerance(1),
            // NVIDIA's own handles gather 10 bits as the nearest fraction of 16.
            (_, 10) => 1.0 / 65535.0,
            _ => EXACT,
        };
        let expect =
            |op, layer, least| prober.expect(op, &texture, format, &self.expected(op, layer), tolerance.max(least));
        for op in [Fetch, Sample, SampleBase, Gradient, Offset, Guarded, InVector] {
            expect(op, 0, 0.0)?;
        }
        for op in [GatherRed, GatherGreen, GatherBlue, GatherAlpha, Guarded] {
            expect(op, 1, 0.0)?;
        }
        if matches!(format.number, Number::Uint | Number::Sint) {
            return Ok(());
        }
        // A half has 11 significant bits.
        [Halves, SingleHalves].into_iter().try_for_each(|op| expect(op, 0, 1.0 / 2048.0))
    }
}

fn missing_ones_have_defaults(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let formats = [
        RED8,
        Format::new(F::R16G16_SFLOAT, Number::Float, &[16; 2]),
        Format::new(F::R32_SFLOAT, Number::Float, &[32]),
        Format::new(F::R8G8_SINT, Number::Sint, &[8; 2]),
        Format::WORD,
    ];
    for_each(cx, formats, |&format| Seen::new(&prober, format, SAME)?.expect_every_read(&prober))
}

fn reversed_formats_are_read(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let formats = [
        BGRA8,
        Format::new(F::B8G8R8A8_SRGB, Number::Srgb, &[8; 4]),
        Format::new(F::B8G8R8A8_UINT, Number::Uint, &[8; 4]),
        Format::new(F::A2R10G10B10_UNORM_PACK32, Number::Unorm, &[10, 10, 10, 2]),
    ];
    for_each(cx, formats, |&format| Seen::new(&prober, format, SAME)?.expect_every_read(&prober))
}

fn mappings_apply(cx: &Context) -> Result<()> {
    let prober = Prober::new(cx)?;
    let formats = [Format::RGBA8, BGRA8, Format::new(F::R16G16_UINT, Number::Uint, &[16; 2])];
    // The turns of the list give each component each source.
    let turns = (0..SOURCES.len()).map(|turn| [0, 1, 2, 3].map(|own| SOURCES[(own + turn) % SOURCES.len()]));
    let views = turns
        .chain([[From::R; 4], [From::R, From::G, From::B, From::ONE]])
        .flat_map(|mapping| formats.map(|format| (format, mapping)));
    for_each(cx, views, |&(format, mapping)| Seen::new(&prober, format, mapping)?.expect_every_read(&prober))
}

fn borders_follow_the_format(cx: &Context) -> Result<()> {
    use vk::BorderColor as Border;
    const CUSTOM: [f32; 4] = [0.2, 0.4, 0.6, 0.8];
    let mut features = vk::PhysicalDeviceCustomBorderColorFeaturesEXT::default().custom_border_colors(true);
    let has_custom = cx.adapter()?.offers(ash::ext::custom_border_color::NAME);
    let prober = match has_custom {
        true => Prober::with(cx, &[ash::ext::custom_border_color::NAME], &mut [&mut features])?,
        false => Prober::new(cx)?,
    };
    // Under a mapping, Vulkan defines only these two borders.
    let turned = [From::A, From::ZERO, From::R, From::G];
    let borders = [
        (RED8, SAME, Border::FLOAT_OPAQUE_WHITE, [1.0; 4]),
        (RED8, SAME, Border::FLOAT_TRANSPARENT_BLACK, [0.0; 4]),
        (RED8, turned, Border::FLOAT_OPAQUE_WHITE, [1.0; 4]),
        (RED8, turned, Border::FLOAT_TRANSPARENT_BLACK, [0.0; 4]),
        (BGRA8, SAME, Border::FLOAT_OPAQUE_BLACK, [0.0, 0.0, 0.0, 1.0]),
        (BGRA8, SAME, Border::FLOAT_CUSTOM_EXT, CUSTOM),
    ];
    for_each(cx, borders, |&(format, mapping, border, colour)| {
        let mut custom = vk::SamplerCustomBorderColorCreateInfoEXT::default()
            .custom_border_color(vk::ClearColorValue { float32: colour })
            .format(format.vk);
        let mut sampler = sampler(vk::Filter::NEAREST, vk::SamplerAddressMode::CLAMP_TO_BORDER).border_color(border);
        if border == Border::FLOAT_CUSTOM_EXT {
            require(has_custom, "the device has no custom border colours")?;
            sampler = sampler.push_next(&mut custom);
        }
        let seen = Seen::new(&prober, format, mapping)?;
        let expected = (Probe::point(0, [2.0, 0.5, 0.0], 0.0), seen.mapped(colour.map(f64::from)));
        prober.expect(Op::Sample, &seen.texture(&prober, &sampler)?, &format, &[expected], EXACT)
    })
}

fn reversed_formats_are_stored(cx: &Context) -> Result<()> {
    const BYTES: [u8; 4] = [10, 20, 30, 40];
    let prober = Prober::new(cx)?;
    let stores = [(Op::StoreFormatted, 4), (Op::StorePair, 2), (Op::StoreOne, 1)];
    let formats = [(BGRA8, [2, 1, 0, 3]), (Format::RGBA8, [0, 1, 2, 3])];
    for_each(cx, formats.iter().flat_map(|format| stores.map(|it| (format, it))), |&((format, places), (op, count))| {
        let picture = Picture::new(&prober, Plan::plane(*format).with(vk::ImageUsageFlags::STORAGE))?;
        let surface = prober.surface(&picture.whole())?;
        prober.probe(op, &surface, &[Probe::at([3, 2, 0]).with(BYTES.map(|it| (f32::from(it) / 255.0).to_bits()))])?;
        // Plain loads move bytes. What a short store leaves in the other channels is not defined.
        let texel = prober.probe(Op::Load, &surface, &[Probe::at([4 * 3, 2, 0])])?[0][0].to_le_bytes();
        expect_same("the stored components", &places.map(|place: usize| texel[place])[..count], &BYTES[..count])
    })
}

fn handles_may_come_late(cx: &Context) -> Result<()> {
    const THREADS: usize = 40;
    let prober = Prober::new(cx)?;
    let kernel = prober.module.function("first_texels")?;
    let handles = prober.buffer(8 * THREADS as u64, Place::Host)?;
    let results = prober.buffer(16 * THREADS as u64, Place::Host)?;
    let commands = prober.record(|commands| {
        commands.launch(&kernel, Shape::new(1, THREADS as u32), &args![handles.address(), results.address()])
    })?;
    let views = [(Format::RGBA8, SAME), (BGRA8, SAME), (Format::WORD, SAME), (RED8, [From::R; 4]), (RED8, SAME)];
    let views = views.map(|(format, mapping)| Seen::new(&prober, format, mapping));
    let mut views: Vec<_> = views.into_iter().collect::<Result<_>>()?;
    // A new handle may have the number of an old one, whose view was of another kind.
    for _ in 0..2 * views.len() {
        views.rotate_left(1);
        let textures: Vec<_> = views.iter().map(|seen| seen.texture(&prober, &nearest())).collect::<Result<_>>()?;
        handles.write(&textures.iter().map(|texture| texture.value).cycle().take(THREADS).collect::<Vec<_>>())?;
        prober.queue().execute(&commands)?;
        for (seen, words) in views.iter().cycle().zip(results.read::<[u32; 4]>()?) {
            let (format, expected) = (seen.picture.plan.format, seen.colour(0, 0));
            let found = words.map(|word| format.value(word));
            ensure!(is_near(found, expected, EXACT), "{format:?} gives {found:?}, but should give {expected:?}");
        }
    }
    Ok(())
}

fn expect_same_in(cx: &Context, code: impl FnOnce(&Prober<'_>) -> Result<Vec<u8>>) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    prober.kernel = prober.module(&code(&prober)?)?.function("probe")?;
    for_each(cx, [RED8, BGRA8], |&format| Seen::new(&prober, format, SAME)?.expect_every_read(&prober))
}

fn fatbins_see_the_same(cx: &Context) -> Result<()> {
    expect_same_in(cx, |_| Ok(gpu::IMAGES_FATBIN.into()))
}

fn cache_blobs_see_the_same(cx: &Context) -> Result<()> {
    expect_same_in(cx, |prober| prober.module.cache())
}

fn large_blocks_still_fit(cx: &Context) -> Result<()> {
    const SIZE: [u32; 3] = [24, 1024, 1];
    let prober = Prober::new(cx)?;
    let picture = Picture::new(&prober, Plan::new(BGRA8, Kind::TYPE_2D, SIZE))?;
    let (kernel, texture) =
        (prober.module(gpu::CROWDED_FATBIN)?.function("spread")?, prober.texture(&picture, &nearest())?);
    let results = prober.buffer(16 * u64::from(SIZE[1]), Place::Host)?;
    prober
        .run(|commands| commands.launch(&kernel, Shape::new(1, SIZE[1]), &args![texture.value, results.address()]))?;
    for (y, found) in (0..).zip(results.read::<[f32; 4]>()?) {
        let expected = [2, 1, 0, 3].map(|channel| {
            let row = (0..SIZE[0]).map(|x| picture.levels[0].colour([x, y, 0])[channel]);
            let mean = row.clone().sum::<f64>() / f64::from(SIZE[0]);
            row.map(|value| (value - mean).powi(2)).sum()
        });
        ensure!(is_near(found.map(f64::from), expected, 1e-4), "row {y} gives {found:?}, but should give {expected:?}");
    }
    Ok(())
}

fn cubin_reads_alpha_or_is_warned(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    let (module, red) = (prober.machine_code()?, Seen::new(&prober, RED8, SAME)?);
    let texture = red.texture(&prober, &nearest())?;
    let _harmless = module.function("strict_load")?;
    expect_eq("the number of messages about a kernel that samples nothing", cx.take_messages().len(), 0)?;

    prober.kernel = module.function("probe")?;
    let mut expected = red.expected(Op::Fetch, 0);
    let warning = cx.take_messages().pop();
    if let Some(warning) = &warning {
        let is_clear = ["`probe`", "no PTX", "alpha of 0"].iter().all(|fact| mentions(&warning.text, fact));
        ensure!(is_clear && cx.target == Target::Cuda, "the message is: {}", warning.text);
        expected.iter_mut().for_each(|(_, colour)| colour[3] = 0.0);
    }
    prober.expect(Op::Fetch, &texture, &RED8, &expected, EXACT)?;
    Seen::new(&prober, Format::RGBA8, SAME)?.expect_every_read(&prober)?;
    warning.map_or(Ok(()), |warning| Err(refused(warning.text)))
}

fn late_cubin_is_right_or_refused(cx: &Context) -> Result<()> {
    let mut prober = Prober::new(cx)?;
    let (module, reversed) = (prober.machine_code()?, Seen::new(&prober, BGRA8, SAME)?);
    let texture = reversed.texture(&prober, &nearest())?;
    let kernel = module.function("probe");
    if kernel.is_ok() || cx.target != Target::Cuda {
        prober.kernel = kernel?;
        return prober.expect(Op::Fetch, &texture, &BGRA8, &reversed.expected(Op::Fetch, 0), EXACT);
    }
    let refusal = cx.unless_refused(kernel, &["`probe`", "no PTX", "reorders the channels"]).map(drop);
    // Each of the two is welcome once the other is gone.
    drop(texture);
    drop(module.function("probe")?);
    reversed.expect_every_read(&prober).and(refusal)
}
